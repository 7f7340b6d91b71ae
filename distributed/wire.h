// Values as the bytes of a message.
#pragma once

#include <sstream>
#include <string>

#include <boost/archive/binary_iarchive.hpp>
#include <boost/archive/binary_oarchive.hpp>
#include <boost/serialization/map.hpp>
#include <boost/serialization/set.hpp>
#include <boost/serialization/string.hpp>
#include <boost/serialization/utility.hpp>
#include <boost/serialization/vector.hpp>

namespace apex_hooks {

inline constexpr unsigned kBareArchive = boost::archive::no_header | boost::archive::no_codecvt;

template <class T>
std::string encode(const T& value) {
  std::stringbuf bytes;
  boost::archive::binary_oarchive(bytes, kBareArchive) << value;
  return std::move(bytes).str();
}

template <class T>
T decode(std::string message) {
  std::stringbuf bytes(std::move(message));
  T value;
  boost::archive::binary_iarchive(bytes, kBareArchive) >> value;
  return value;
}

}  // namespace apex_hooks
