// The two ways in which the run-time asks for things: a value by key, and a list of handles.
#pragma once

#include <ur_api.h>

#include <algorithm>
#include <span>
#include <string>
#include <type_traits>

namespace sickle::cuda_adapter {

// The caller's side of a ur*GetInfo call, which wants the value, its size or both.
class Answer {
 public:
  Answer(size_t capacity, void* value, size_t* size) : capacity_(capacity), value_(value), size_(size) {}

  bool wants_value() const { return value_ != nullptr; }

  // The type is spelled out at each call, because it has to be the one that ur_api.h gives for the key.
  template <class T>
  ur_result_t value(std::type_identity_t<T> value) const {
    return list<T>({&value, 1});
  }

  template <class T>
  ur_result_t list(std::span<const T> values) const {
    if (size_) *size_ = values.size_bytes();
    if (!value_) return UR_RESULT_SUCCESS;
    if (capacity_ < values.size_bytes()) return UR_RESULT_ERROR_INVALID_SIZE;
    std::ranges::copy(values, static_cast<T*>(value_));
    return UR_RESULT_SUCCESS;
  }

  ur_result_t text(const std::string& text) const { return list<char>({text.c_str(), text.size() + 1}); }

  static constexpr ur_result_t unknown_key = UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION;

 private:
  size_t capacity_;
  void* value_;
  size_t* size_;
};

// Turns describe(subject, key, answer) into an implementation of ur*GetInfo.
template <auto describe>
constexpr auto get_info = [](auto subject, auto key, size_t capacity, void* value, size_t* size) {
  return describe(*subject, key, Answer(capacity, value, size));
};

template <class H>
void list_handles(std::type_identity_t<std::span<const H>> handles, uint32_t capacity, H* list, uint32_t* count) {
  if (count) *count = handles.size();
  if (list) std::copy_n(handles.begin(), std::min<size_t>(capacity, handles.size()), list);
}

}  // namespace sickle::cuda_adapter
