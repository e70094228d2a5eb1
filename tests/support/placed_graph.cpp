#include "support/placed_graph.hpp"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "ggml/tensors.hpp"

namespace sickle::test {
namespace {

constexpr uint8_t poison = 0xff;  // a NaN in every float type
constexpr int64_t guard_bytes = 64;

using plugin::nodes_of;

void check(ggml_status status) {
  if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
}

std::string layout_of(const ggml_tensor* t) {
  std::string text =
      std::format("{} {}[{} {} {} {}]", t->name, ggml_type_name(t->type), t->ne[0], t->ne[1], t->ne[2], t->ne[3]);
  if (!ggml_is_contiguous(t)) text += std::format(" by [{} {} {} {}]", t->nb[0], t->nb[1], t->nb[2], t->nb[3]);
  if (t->view_offs) text += std::format(" from {}", t->view_offs);
  return text;
}

}  // namespace

PlacedGraph::PlacedGraph(const Build& build, uint64_t seed) : Builder(seed) {
  if (ggml_tensor* result = build(*this)) output(result);
  if (outputs().empty()) throw std::invalid_argument("the graph has no output");
}

const ggml_tensor* PlacedGraph::refused_by(ggml_backend_t backend) const {
  for (const ggml_tensor* node : nodes_of(*graph()))
    if (!ggml_backend_supports_op(backend, node)) return node;
  return nullptr;
}

void PlacedGraph::place_apart(bool leaves_only) {
  std::vector<ggml_tensor*> owners = tensors();
  std::erase_if(owners, [&](const ggml_tensor* tensor) {
    return tensor->view_src || (leaves_only && (!is_leaf(tensor) || tensor->flags & GGML_TENSOR_FLAG_INPUT));
  });
  const size_t alignment = ggml_backend_get_alignment(backend_);
  const auto room_for = [&](const ggml_tensor* tensor) {
    return GGML_PAD(ggml_nbytes(tensor) + guard_bytes, alignment);
  };
  size_t bytes = alignment;
  for (const ggml_tensor* tensor : owners) bytes += room_for(tensor);
  buffer_.reset(ggml_backend_alloc_buffer(backend_, bytes));
  if (!buffer_) check(GGML_STATUS_ALLOC_FAILED);
  ggml_backend_buffer_clear(buffer_.get(), poison);

  guard_context_ = new_context(owners.size());
  auto* next = static_cast<char*>(ggml_backend_buffer_get_base(buffer_.get()));
  for (ggml_tensor* tensor : owners) {
    check(ggml_backend_tensor_alloc(buffer_.get(), tensor, next));
    guards_.push_back(ggml_new_tensor_1d(guard_context_.get(), GGML_TYPE_I8, guard_bytes));
    check(ggml_backend_tensor_alloc(buffer_.get(), guards_.back(), next + ggml_nbytes(tensor)));
    ggml_set_name(guards_.back(), tensor->name);
    next += room_for(tensor);
  }
  for (ggml_tensor* tensor : tensors())
    if (tensor->view_src && tensor->view_src->data) check(ggml_backend_view_init(tensor));
}

void PlacedGraph::place(ggml_backend_t backend, Placement placement) {
  backend_ = backend;
  place_apart(placement != Placement::separate);
  if (placement == Placement::allocator) {
    allocator_.reset(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)));
    if (!ggml_gallocr_alloc_graph(allocator_.get(), graph())) check(GGML_STATUS_ALLOC_FAILED);
  } else if (placement == Placement::scheduler) {
    fallback_ = new_cpu_backend();  // a scheduler must have one, but it is given no node
    std::array backends{backend, fallback_.get()};
    scheduler_.reset(
        ggml_backend_sched_new(backends.data(), nullptr, backends.size(), GGML_DEFAULT_GRAPH_SIZE, false, true));
    for (ggml_tensor* tensor : tensors()) ggml_backend_sched_set_tensor_backend(scheduler_.get(), tensor, backend);
    if (!ggml_backend_sched_alloc_graph(scheduler_.get(), graph())) check(GGML_STATUS_ALLOC_FAILED);
  }
}

std::vector<Values> PlacedGraph::run(bool node_by_node) {
  if (node_by_node) {
    const ggml_context_ptr context = new_context();
    ggml_cgraph* single = ggml_new_graph_custom(context.get(), 1, false);
    for (ggml_tensor* node : nodes_of(*graph())) {
      ggml_graph_clear(single);
      ggml_graph_add_node(single, node);
      check(ggml_backend_graph_compute(backend_, single));
    }
  } else {
    check(enqueue());
    ggml_backend_synchronize(backend_);
  }
  return results(outputs(), guards_);
}

ggml_status PlacedGraph::enqueue() {
  return scheduler_ ? ggml_backend_sched_graph_compute_async(scheduler_.get(), graph())
                    : ggml_backend_graph_compute_async(backend_, graph());
}

void PlacedGraph::start(ggml_tallocr& room) {
  check(enqueue());
  copies_.clear();
  for (const auto& tensors : {outputs(), guards_}) {
    for (const ggml_tensor* tensor : tensors) {
      ggml_tensor& copy = copies_.emplace_back(*tensor);
      copy.data = copy.view_src = nullptr;
      copy.buffer = nullptr;
      check(ggml_tallocr_alloc(&room, &copy));
      ggml_backend_tensor_get_async(backend_, tensor, copy.data, 0, ggml_nbytes(tensor));
    }
  }
}

std::vector<Values> PlacedGraph::finish() {
  std::vector<ggml_tensor*> all(copies_.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = &copies_[i];
  return results(std::span(all).first(outputs().size()), std::span(all).last(guards_.size()));
}

std::vector<Values> PlacedGraph::results(std::span<ggml_tensor* const> outputs, std::span<ggml_tensor* const> guards) {
  for (const ggml_tensor* guard : guards)
    if (std::ranges::count(values_of(guard), static_cast<int8_t>(poison)) != guard_bytes)
      throw std::runtime_error(std::format("something wrote past the end of {}", guard->name));
  std::vector<Values> values;
  for (const ggml_tensor* tensor : outputs) values.push_back(values_of(tensor));
  return values;
}

std::string describe(const ggml_tensor* node) {
  std::string text = std::format("{} = {}", layout_of(node), ggml_op_desc(node));
  for (const ggml_tensor* source : node->src)
    if (source) text += std::format(" <{}>", layout_of(source));
  return text;
}

std::string describe(ggml_cgraph* graph) {
  std::string text;
  for (const ggml_tensor* node : nodes_of(*graph)) text += "\n  " + describe(node);
  return text;
}

}  // namespace sickle::test
