#include "ggml/all_reduce.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "ggml/backend.hpp"
#include "ggml/fleet.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

struct Communicator {
  // Two devices swap their terms and both add, which saves a hop. More would send too many copies that way.
  [[nodiscard]] size_t adders() const { return members.size() == 2 ? 2 : 1; }

  [[nodiscard]] bool takes(std::span<ggml_tensor*> terms) const {
    for (size_t i = 0; i < terms.size(); ++i)
      if (terms[i]->type != GGML_TYPE_F32 || !ggml_is_contiguous(terms[i]) || !members[i]->holds(*terms[i]) ||
          ggml_nelements(terms[i]) != ggml_nelements(terms[0]))
        return false;
    return true;
  }

  void sum_piece(std::span<ggml_tensor*> terms, size_t offset, size_t bytes) {
    const auto floats_at = [&](std::byte* data) {
      return dense_matrix({.block_bytes = sizeof(float)}, data, static_cast<int64_t>(bytes / sizeof(float)), 1);
    };
    const auto fetch = [&](size_t target, std::byte* to, size_t source) {
      members[target]->core.copy_from(members[source]->core, to, bytes_of(terms[source], offset), bytes);
    };
    std::vector<Graph> additions(adders());
    for (size_t adder = 0; adder < adders(); ++adder) {
      const Tensor sum = floats_at(bytes_of(terms[adder], offset));
      std::byte* room = fleet.exchange(*members[adder]);
      for (size_t other = 0; other < members.size(); ++other) {
        if (other == adder) continue;
        fetch(adder, room, other);
        additions[adder].push_back({{.op = Op::add, .output = sum, .inputs = {sum, floats_at(room)}}});
        room += round_up(bytes, Device::alignment);
      }
    }
    for (size_t adder = 0; adder < adders(); ++adder)
      fleet.engine(*members[adder]).run(*Engine::compile(std::move(additions[adder])));
    for (size_t other = adders(); other < members.size(); ++other) fetch(other, bytes_of(terms[other], offset), 0);
  }

  void sum(std::span<ggml_tensor*> terms) {
    const size_t bytes = ggml_nbytes(terms[0]);
    for (size_t i = 0; i < terms.size(); ++i)
      if (!is_selected(*terms[i])) members[i]->core.fill(terms[i]->data, 0, bytes);
    if (terms.size() == 1) return;
    const size_t piece = Fleet::exchange_bytes / (terms.size() - 1) / Device::alignment * Device::alignment;
    for (size_t done = 0; done < bytes; done += piece) sum_piece(terms, done, std::min(piece, bytes - done));
  }

  std::vector<HostDevice*> members;
  Fleet fleet;
};

}  // namespace

void* new_communicator(ggml_backend** backends, size_t count) {
  const std::span all(backends, count);
  const auto is_alone = [&](const ggml_backend* backend) {
    return is_ours(backend) && std::ranges::count(all, backend->device, &ggml_backend::device) == 1;
  };
  if (all.empty() || !std::ranges::all_of(all, is_alone)) return nullptr;
  Communicator* communicator = nullptr;
  HostDevice::of(all[0]->device).attempt([&] {
    std::vector<HostDevice*> members(count);
    for (size_t i = 0; i < count; ++i) members[i] = &HostDevice::of(all[i]->device);
    communicator = new Communicator{std::move(members)};
  });
  return communicator;
}

void free_communicator(void* handle) { delete static_cast<Communicator*>(handle); }

bool all_reduce(void* handle, ggml_tensor** tensors) {
  Communicator& communicator = *static_cast<Communicator*>(handle);
  const std::span terms(tensors, communicator.members.size());
  if (!communicator.takes(terms)) return false;
  // A sum that fails half way cannot be left to ggml, which would add some terms twice.
  communicator.members[0]->attempt_or_remember([&] { communicator.sum(terms); });
  return true;
}

}  // namespace sickle::plugin
