// The two ways in which the run-time asks for things: a value by key, and a list of handles.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <type_traits>

#include "cuda_adapter/error.hpp"

namespace sickle::cuda_adapter {

// The caller's side of a ur*GetInfo call, which wants the value, its size or both.
class Answer {
 public:
  Answer(size_t capacity, void* value, size_t* size) : capacity_(capacity), value_(value), size_(size) {}

  bool wants_value() const { return value_ != nullptr; }

  // The type is spelled out at each call, because it has to be the one that ur_api.h gives for the key.
  template <class T>
  void value(std::type_identity_t<T> value) const {
    list<T>({&value, 1});
  }

  template <class T>
  void list(std::span<const T> values) const {
    if (size_) *size_ = values.size_bytes();
    if (!value_) return;
    if (capacity_ < values.size_bytes()) throw Refusal{UR_RESULT_ERROR_INVALID_SIZE};
    std::ranges::copy(values, static_cast<T*>(value_));
  }

  void text(const std::string& text) const { list<char>({text.c_str(), text.size() + 1}); }

  [[noreturn]] static void unknown_key() { throw Refusal{UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION}; }

 private:
  size_t capacity_;
  void* value_;
  size_t* size_;
};

// Turns describe(subject, key, answer) into an implementation of ur*GetInfo.
template <auto describe>
constexpr auto get_info = [](auto subject, auto key, size_t capacity, void* value, size_t* size) {
  describe(*subject, key, Answer(capacity, value, size));
};

template <class H>
void list_handles(std::type_identity_t<std::span<const H>> handles, uint32_t capacity, H* list, uint32_t* count) {
  if (count) *count = handles.size();
  if (list) std::copy_n(handles.begin(), std::min<size_t>(capacity, handles.size()), list);
}

}  // namespace sickle::cuda_adapter
