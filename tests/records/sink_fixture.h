// Runs each test in an empty folder, with stdout and stderr going to files there.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "plugin/records/publisher.h"
#include "tests/records/samples.h"

namespace apex_hooks {

inline constexpr std::chrono::seconds kPatience(60);

class SinkTest : public testing::Test {
 protected:
  SinkTest() {
    std::string folder = testing::TempDir() + "records-XXXXXX";
    std::filesystem::current_path(folder_ = mkdtemp(folder.data()));
  }

  ~SinkTest() override {
    std::filesystem::current_path(home_);
    std::filesystem::remove_all(folder_);
  }

  struct Printed {
    std::string out;
    std::string err;
  };

  static Printed capture(const std::function<void()>& work) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    work();
    return {testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
  }

  static void publish(Publisher& publisher, const std::vector<Record>& records) {
    for (const Record& record : records) publisher.publish(record);
    publisher.flush(kPatience);
  }

  /// A whole job.
  static Printed run_job(const SinkOptions& options, const std::vector<Record>& records) {
    return capture([&] {
      Publisher publisher(options);
      publish(publisher, records);
    });
  }

  static std::string read(const std::string& path) {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }

  /// One field of each record of a type. Throws if any line is not JSON.
  template <class T>
  static std::vector<T> logged(const std::string& type, const std::string& field,
                               const std::string& path = "run.jsonl") {
    std::vector<T> values;
    std::ifstream log(path);
    for (std::string line; std::getline(log, line);) {
      const auto record = nlohmann::json::parse(line);
      if (record.at("type") == type) values.push_back(record.at(field).get<T>());
    }
    return values;
  }

 private:
  std::filesystem::path home_ = std::filesystem::current_path();
  std::filesystem::path folder_;
};

}  // namespace apex_hooks
