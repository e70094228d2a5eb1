#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_set>

#include "ggml/release.hpp"

namespace sickle::plugin {

// Hosts ask of every node of every graph whether it is supported, and an answer takes a plan. But layers are alike, and
// so are the graphs of one token and the next.
class AcceptedNodes {
 public:
  // Asks `accepts` unless it has accepted a node that differs in nothing but its addresses.
  bool check(const ggml_tensor& node, const std::function<bool()>& accepts);

 private:
  std::mutex mutex_;
  std::string signature_;
  std::unordered_set<std::string> signatures_;
};

}  // namespace sickle::plugin
