#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

namespace sickle {

// Host threads that help their caller with one job at a time. They never end, so a crew must never be destroyed.
class Crew {
 public:
  // Calls task(i) for every i below `count`, and throws what one of the calls threw.
  void run(int count, const std::function<void(int)>& task);

 private:
  void hire();
  void work(std::unique_lock<std::mutex>& lock);

  std::once_flag hired_;
  std::mutex mutex_;
  std::condition_variable posted_;
  const std::function<void(int)>* task_ = nullptr;
  int next_ = 0, count_ = 0;
  std::atomic<int> unfinished_;
  std::exception_ptr error_;
};

}  // namespace sickle
