#include "ggml/routine.hpp"

#include <algorithm>
#include <format>
#include <map>
#include <stdexcept>
#include <utility>

#include "ggml/lower.hpp"
#include "ggml/split_buffers.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

using Shares = std::span<const RowShare>;

// A split product goes through the exchange memory in pieces of this many columns: input first, then output.
int64_t columns_at_once(int64_t column_bytes) {
  return (Fleet::exchange_bytes - int64_t{Device::alignment}) / std::max<int64_t>(column_bytes, 1);
}

Tensor columns_of(Tensor tensor, std::byte* first, int64_t count) {
  tensor.data = first;
  tensor.shape = {tensor.shape[0], count, 1, 1};
  return tensor;
}

GraphNode copy_of(const Tensor& from, const Tensor& to) { return {{.op = Op::dup, .output = to, .inputs = {from}}}; }

// The nodes from `first` up to `end`, as a graph of their own.
Graph slice_of(const Graph& graph, std::span<const int> last_readers, int first, int end) {
  Graph slice(graph.begin() + first, graph.begin() + end);
  for (int index = first; index < end; ++index) {
    GraphNode& node = slice[index - first];
    node.escapes |= last_readers[index] >= end;
    for (int& producer : node.producers) producer = producer < first ? GraphNode::outside : producer - first;
  }
  return slice;
}

struct RoutineBuilder {
  void run(HostDevice& device, Graph graph) {
    if (graph.empty()) return;
    routine.emplace_back(
        [&engine = fleet.engine(device), program = fleet.compile(device, std::move(graph))] { engine.run(*program); });
  }

  void send(const HostDevice& source, const Tensor& from, const HostDevice& target, std::byte* to) {
    if (&source == &target) return;
    routine.emplace_back(
        [&source, &target, to, from] { target.core.copy_from(source.core, to, from.data, from.span_bytes()); });
  }

  void multiply_piece(const Node& node, Shares shares, Tensor input, const Tensor& output) {
    const int64_t depth = input.shape[0], columns = input.shape[1];
    const int64_t input_bytes = round_up(input.row_bytes() * columns, Device::alignment);
    const auto input_on = [&](HostDevice& device) {
      return dense_matrix(input, fleet.exchange(device), depth, columns);
    };
    if (!input.is_dense()) {
      run(main, {copy_of(input, input_on(main))});
      input = input_on(main);
    }
    // The shares of a single column are runs of the output. Others wait side by side, to be interleaved.
    const auto rows_on = [&](HostDevice& device, const RowShare& share) {
      std::byte* all = &device == &main && columns == 1 ? output.data : fleet.exchange(device) + input_bytes;
      return dense_matrix(output, all + share.first_row * columns * output.block_bytes, share.rows, columns);
    };

    // Every device has its work before any is waited for.
    for (const RowShare& share : shares) send(main, input, *share.device, fleet.exchange(*share.device));
    for (const RowShare& share : shares) {
      GraphNode product{node};
      product.inputs[0] = dense_matrix(node.input(0), share.memory.get(), depth, share.rows);
      product.inputs[1] = share.device == &main ? input : input_on(*share.device);
      product.output = rows_on(*share.device, share);
      run(*share.device, {product});
    }
    Graph interleaving;
    for (const RowShare& share : shares) {
      send(*share.device, rows_on(*share.device, share), main, rows_on(main, share).data);
      Tensor place = output;
      place.data += share.first_row * output.block_bytes;
      place.shape[0] = share.rows;
      if (columns > 1) interleaving.push_back(copy_of(rows_on(main, share), place));
    }
    run(main, std::move(interleaving));
  }

  void multiply(const Node& node, Shares shares) {
    Tensor input = node.input(1), output = node.output;
    if (input.is_dense())
      for (Tensor* flat : {&input, &output}) *flat = dense_matrix(*flat, flat->data, flat->shape[0], flat->rows());
    const int64_t step = columns_at_once(input.row_bytes() + output.row_bytes());
    for (int64_t i3 = 0; i3 < input.shape[3]; ++i3)
      for (int64_t i2 = 0; i2 < input.shape[2]; ++i2)
        for (int64_t first = 0; first < input.shape[1]; first += step) {
          const int64_t count = std::min(step, input.shape[1] - first);
          multiply_piece(node, shares, columns_of(input, input.row(first, i2, i3), count),
                         columns_of(output, output.row(first, i2, i3), count));
        }
  }

  HostDevice& main;
  Fleet& fleet;
  Routine routine;
};

// By the addresses that the lowered nodes have for them.
std::map<const std::byte*, Shares> split_weights_of(ggml_cgraph& graph, const HostDevice& main) {
  std::map<const std::byte*, Shares> weights;
  if (!has_given_split_memory()) return weights;
  for (const ggml_tensor* node : nodes_of(graph)) {
    if (!computes(*node)) continue;
    if (!suits_its_buffers(*node, main))
      throw std::runtime_error(std::format("this {} cannot use a tensor that is split by rows", ggml_op_desc(node)));
    if (is_split(node->src[0])) weights[bytes_of(node->src[0])] = shares_of(*node->src[0]);
  }
  return weights;
}

}  // namespace

bool suits_its_buffers(const ggml_tensor& node, const HostDevice& main) {
  if (!has_given_split_memory()) return true;
  const auto is_split_tensor = [](const ggml_tensor* tensor) { return is_split(tensor); };
  if (is_split(&node) || std::ranges::any_of(std::span(node.src).subspan(1), is_split_tensor)) return false;
  const ggml_tensor* weights = node.src[0];
  if (!is_split(weights)) return true;
  if (node.op != GGML_OP_MUL_MAT || weights->view_src || weights->buffer->type->device != &main) return false;
  const ggml_tensor& input = *node.src[1];
  const size_t column_bytes = ggml_row_size(input.type, input.ne[0]) + ggml_row_size(node.type, node.ne[0]);
  return ggml_is_matrix(weights) && ggml_is_contiguous(weights) && ggml_is_contiguous(&node) &&
         !ggml_is_quantized(input.type) && columns_at_once(static_cast<int64_t>(column_bytes)) > 0;
}

Routine compile_routine(ggml_cgraph& graph, const Flow& flow, HostDevice& main, Fleet& fleet) {
  const auto split_weights = split_weights_of(graph, main);
  Graph lowered = lower_graph(graph, flow);
  RoutineBuilder builder{main, fleet};
  if (split_weights.empty()) {
    builder.run(main, std::move(lowered));
    return std::move(builder.routine);
  }

  const std::vector<int> last_readers = last_readers_of(lowered);
  const auto count = static_cast<int>(lowered.size());
  int first = 0;
  for (int index = 0; index < count; ++index) {
    Node& node = lowered[index];
    const auto split = node.op == Op::mul_mat ? split_weights.find(node.input(0).data) : split_weights.end();
    if (split == split_weights.end()) continue;
    const Shares shares = split->second;
    if (shares.size() == 1 && shares[0].device == &main) {
      node.inputs[0]->data = shares[0].memory.get();
      continue;
    }
    builder.run(main, slice_of(lowered, last_readers, std::exchange(first, index + 1), index));
    builder.multiply(node, shares);
  }
  builder.run(main, slice_of(lowered, last_readers, first, count));
  return std::move(builder.routine);
}

}  // namespace sickle::plugin
