#include "device/crew.hpp"

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "device/log.hpp"

namespace sickle {

void Crew::hire() try {
  // A thread copies about 8 GB/s, and a PCIe 5 link carries 50.
  const unsigned size = std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U);
  for (unsigned member = 1; member < size; ++member) {
    std::thread([this] {
      for (std::unique_lock lock(mutex_);; posted_.wait(lock)) work(lock);
    }).detach();
  }
} catch (const std::system_error& error) {
  log(Level::debug, error.what());  // the caller does the work of those that are missing
}

void Crew::work(std::unique_lock<std::mutex>& lock) {
  while (next_ < count_) {
    const int index = next_++;
    lock.unlock();
    try {
      (*task_)(index);
      lock.lock();
    } catch (...) {
      lock.lock();
      error_ = std::current_exception();
    }
    --unfinished_;
  }
}

void Crew::run(int count, const std::function<void(int)>& task) {
  if (count > 1) std::call_once(hired_, &Crew::hire, this);
  std::unique_lock lock(mutex_);
  task_ = &task;
  next_ = 0;
  unfinished_ = count_ = count;
  if (count > 1) posted_.notify_all();
  work(lock);
  lock.unlock();
  while (unfinished_ > 0) std::this_thread::yield();  // waking from a sleep would take as long as a task
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace sickle
