// The records that some sink has yet to read. Each is stored once, however many sinks there are.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <apex_hooks/records.h>

namespace apex_hooks {

/// Makes `earlier` also cover `later`, if both are steps.
bool merge_steps(Record& earlier, const Record& later);

/// Its calls need a lock, but reading an excerpt needs none: records never move or change once they can be read.
class Journal {
 public:
  using Page = std::vector<Record>;
  static constexpr std::size_t kPageRecords = 128;
  static constexpr std::size_t kMostPages = 512;  // for each reader: a minute of 1 ms steps

  /// A page is freed with the last excerpt of it.
  struct Excerpt {
    std::shared_ptr<const Page> page;
    std::span<const Record> records;
  };

  explicit Journal(std::size_t readers) : readers_(readers) {}

  /// True if it began a new page.
  bool append(Record&& record);

  /// What `reader` has not been given before, in order.
  std::vector<Excerpt> read(std::size_t reader);

  std::size_t full_pages_for(std::size_t reader) const { return readers_[reader].full.size(); }

  /// Whether it has more than kMostPages to read, so that its later steps are being merged.
  bool overflows_for(std::size_t reader) const { return !readers_[reader].overflow.empty(); }

 private:
  struct Reader {
    std::vector<Excerpt> full;
    Page overflow;          // its own copy of what came after those
    std::size_t place = 0;  // in the open page
  };

  static std::shared_ptr<Page> blank_page();
  Excerpt rest_of_open_page(Reader& reader);
  void turn_page();

  std::vector<Reader> readers_;
  std::shared_ptr<Page> open_ = blank_page();
};

}  // namespace apex_hooks
