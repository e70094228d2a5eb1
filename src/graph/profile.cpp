#include "graph/profile.hpp"

#include <algorithm>
#include <format>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "device/log.hpp"
#include "device/settings.hpp"
#include "graph/ceilings.hpp"

namespace sickle {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

struct Work {
  double calls = 0, microseconds = 0, bytes = 0, operations = 0;
  double least_microseconds = 0;  // at the device's ceilings
};

// The least that a step must move, and the multiplies and adds of its products.
Work work_of(const Step& step) {
  const auto bytes_of = [](const Tensor& tensor) { return static_cast<double>(tensor.rows() * tensor.row_bytes()); };
  Work work;
  for (const GraphNode& node : step.nodes) {
    const auto outputs = static_cast<double>(node.output.elements());
    if (node.op == Op::mul_mat || node.op == Op::mul_mat_id) {
      const Tensor& weights = node.input(0);
      const int64_t matrices = weights.shape[2] * weights.shape[3];
      work.bytes += bytes_of(weights) * static_cast<double>(std::min(matrices, node.output.rows())) /
                    static_cast<double>(matrices);
      work.operations += 2 * outputs * static_cast<double>(weights.shape[0]);
    } else if (node.op == Op::flash_attn_ext) {
      work.bytes += bytes_of(node.input(1)) + bytes_of(node.input(2));
      work.operations += 4 * outputs * static_cast<double>(node.input(1).shape[1]);
    } else if (&node == step.nodes.data() && node.inputs[0]) {
      work.bytes += bytes_of(node.op == Op::get_rows ? node.output : node.input(0));
    }
  }
  const Node& last = step.nodes.back();
  work.bytes += bytes_of(last.op == Op::set_rows ? last.input(0) : last.output);
  return work;
}

class Profile {
 public:
  Profile() : trace_(settings().profile) {
    if (!trace_) log(Level::error, std::format("SICKLE_PROFILE: cannot write {}", settings().profile.string()));
    trace_ << "[";
  }

  // The host's logger may be gone by now.
  ~Profile() {
    trace_ << "\n]\n";
    std::vector<std::pair<std::string, Work>> rows(totals_.begin(), totals_.end());
    std::ranges::sort(rows, std::greater{}, [](const auto& row) { return row.second.microseconds; });
    std::cerr << "  total ms    calls  us/call  MB/call     GB/s  TFLOP/s  of limit  kernel: step\n";
    for (const auto& [name, work] : rows)
      std::cerr << std::format(
          "{:10.2f} {:8.0f} {:8.2f} {:8.2f} {:8.0f} {:8.1f} {:8.0f}%  {}\n", work.microseconds / 1e3, work.calls,
          work.microseconds / work.calls, work.bytes / work.calls / 1e6, work.bytes / work.microseconds / 1e3,
          work.operations / work.microseconds / 1e6, 100 * work.least_microseconds / work.microseconds, name);
  }

  void add(Device& device, std::span<const Step> steps, std::span<const Launch> launches, const GraphTimes& times) {
    const std::scoped_lock lock(mutex_);
    if (!ceilings_.contains(&device)) ceilings_[&device] = measure_ceilings(device);
    const Ceilings& ceilings = ceilings_[&device];
    const double submitted = Microseconds(times.submitted.time_since_epoch()).count();
    const double host = Microseconds(times.host).count();
    add("host", times.replayed ? "host: replayed graph" : "host: new graph", submitted - host, {1, host});
    const auto time_of = [&](size_t launch) {
      return submitted + static_cast<double>(times.starts[launch] - times.starts[0]) / 1e3;
    };
    for (const Step& step : steps) {
      const std::string description = describe(step.nodes);
      const size_t end = step.first_launch + step.launches;
      for (size_t launch = step.first_launch; launch < end; ++launch) {
        // A step's work counts for its last kernel, which all its launches of that kernel share.
        const std::string_view kernel = launches[launch].kernel;
        Work work = launch + 1 == end ? work_of(step) : Work{};
        work.calls = 1;
        work.least_microseconds =
            std::max(work.bytes / ceilings.bandwidth_gb_s / 1e3, work.operations / ceilings.matrix_tflop_s / 1e6);
        work.microseconds = time_of(launch + 1) - time_of(launch);
        add("device", std::format("{}{}: {}", times.replayed ? "" : "(not replayed) ", kernel, description),
            time_of(launch), work);
      }
    }
  }

 private:
  void add(std::string_view track, const std::string& name, double start, const Work& work) {
    trace_ << (totals_.empty() ? "\n" : ",\n")
           << nlohmann::json{{"name", name}, {"ph", "X"},   {"pid", 0},
                             {"tid", track}, {"ts", start}, {"dur", work.microseconds}};
    Work& total = totals_[name];
    total = {total.calls + work.calls, total.microseconds + work.microseconds, total.bytes + work.bytes,
             total.operations + work.operations, total.least_microseconds + work.least_microseconds};
  }

  std::mutex mutex_;
  std::ofstream trace_;
  std::map<std::string, Work> totals_;
  std::map<const Device*, Ceilings> ceilings_;
};

}  // namespace

void profile_graph(Device& device, std::span<const Step> steps, std::span<const Launch> launches,
                   const GraphTimes& times) {
  static Profile profile;
  profile.add(device, steps, launches, times);
}

}  // namespace sickle
