// Values as bytes, between ranks that run the same program. A struct lists its
// fields once, in a function that takes either a Packer or an Unpacker.

#ifndef HALAY_WORKER_ELASTIC_PACKING_H_
#define HALAY_WORKER_ELASTIC_PACKING_H_

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace halay::worker {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T>;

class Packer {
 public:
  template <typename... Values>
  void operator()(Values&... values) {
    (Add(values), ...);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <typename T>
  void Add(T& value) {
    if constexpr (Plain<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else if constexpr (requires { value.resize(0); }) {
      size_t size = value.size();
      Add(size);
      for (auto& element : value) Add(element);
    } else {
      ListFields(*this, value);
    }
  }

  std::string bytes_;
};

// Throws std::runtime_error if the bytes end too soon.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (Take(values), ...);
  }

 private:
  void Require(size_t bytes) const {
    if (bytes > bytes_.size()) {
      throw std::runtime_error("the ranks run different releases of Halay");
    }
  }

  template <typename T>
  void Take(T& value) {
    if constexpr (Plain<T>) {
      Require(sizeof(T));
      bytes_.copy(reinterpret_cast<char*>(&value), sizeof(T));
      bytes_.remove_prefix(sizeof(T));
    } else if constexpr (requires { value.resize(0); }) {
      size_t size = 0;
      Take(size);
      Require(size);
      value.resize(size);
      for (auto& element : value) Take(element);
    } else {
      ListFields(*this, value);
    }
  }

  std::string_view bytes_;
};

}  // namespace halay::worker

#endif  // HALAY_WORKER_ELASTIC_PACKING_H_
