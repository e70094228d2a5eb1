// Usage: op_table check|update PAGE
// Asks the plugin which types it takes for each op. No release of ggml has every op and type, so what the page says
// of those that this one lacks is kept.
#include <ggml-cpp.h>
#include <ggml-sycl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "op_samples.hpp"

namespace sickle::test {
namespace {

using Names = std::set<std::string>;
using Table = std::map<std::string, Names>;  // from a row's first two cells to its types

constexpr std::string_view heading = R"(# Ops and types

The types for which the plugin's `supports_op` accepts each op, with the op's other tensors in their usual types.
[Ops](ops.md) gives the limits on shapes and layouts. `tests/interface/op_table.cpp` writes this page.

| Op | Tensors | Types |
|---|---|---|
)";

Table parse(const std::string& page) {
  Table table;
  std::istringstream lines(page);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("| `")) continue;
    const size_t last_cell = line.rfind(" | ");
    std::istringstream words(line.substr(last_cell));
    Names& types = table[line.substr(0, last_cell)];
    for (std::string word; words >> word;)
      if (word != "|") types.insert(word);
  }
  return table;
}

std::string print(const Table& table) {
  std::string page(heading);
  for (const auto& [row, types] : table) {
    page += row + " |";
    for (const std::string& type : types) page += " " + type;
    page += " |\n";
  }
  return page;
}

std::string name_of(ggml_type type) {
  std::string name = ggml_type_name(type);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

// ggml's functions assert on many types, so the sample's tensors are changed afterwards.
bool is_accepted(const Sample& sample, ggml_type type) {
  ggml_tensor node = *sample.node;
  std::array<ggml_tensor, GGML_MAX_SRC> inputs{};
  for (const int slot : sample.varied) {
    if (slot != Sample::result) node.src[slot] = &(inputs[slot] = *node.src[slot]);
    ggml_tensor& tensor = slot == Sample::result ? node : inputs[slot];
    if (tensor.ne[0] % ggml_blck_size(type) != 0) return false;
    tensor.type = type;
    tensor.nb[0] = ggml_type_size(type);
    tensor.nb[1] = ggml_row_size(type, tensor.ne[0]);
    for (int d = 2; d < GGML_MAX_DIMS; ++d) tensor.nb[d] = tensor.nb[d - 1] * tensor.ne[d - 1];
  }
  return ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_sycl_reg(), 0), &node);
}

void update(Table& table, const Sample& sample) {
  Names& accepted = table["| `" + std::string(ggml_op_desc(sample.node)) + "` | " + sample.role];
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    // Retired types have no size, and those that cannot be decoded exist only inside ggml's own products.
    if (ggml_blck_size(type) == 0 || (ggml_is_quantized(type) && !ggml_get_type_traits(type)->to_float)) continue;
    if (is_accepted(sample, type))
      accepted.insert(name_of(type));
    else
      accepted.erase(name_of(type));
  }
}

// Views compute nothing, custom ops call the host, and ggml aborts when asked to build a FLASH_ATTN_BACK.
bool covers_every_op(const Samples& samples) {
  std::set<int> ops{GGML_OP_NONE,        GGML_OP_RESHAPE,        GGML_OP_VIEW,        GGML_OP_PERMUTE,
                    GGML_OP_TRANSPOSE,   GGML_OP_CUSTOM,         GGML_OP_MAP_CUSTOM1, GGML_OP_MAP_CUSTOM2,
                    GGML_OP_MAP_CUSTOM3, GGML_OP_FLASH_ATTN_BACK};
  for (const Sample& sample : samples) ops.insert(sample.node->op);
  for (int op = 0; op < GGML_OP_COUNT; ++op)
    if (!ops.contains(op)) std::cerr << "op_samples.hpp lacks " << ggml_op_name(static_cast<ggml_op>(op)) << "\n";
  return ops.size() == GGML_OP_COUNT;
}

bool run(bool rewrites, const char* path) {
  const std::string page = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  const ggml_context_ptr context(ggml_init({.mem_size = 1 << 20, .no_alloc = true}));
  const Samples samples(context.get());
  Table before = parse(page), table = before;
  for (const Sample& sample : samples) update(table, sample);
  for (const auto& [row, types] : table)
    if (types.empty() || types != before[row]) std::cerr << row << (types.empty() ? " is refused\n" : " has changed\n");
  if (!covers_every_op(samples) || std::ranges::any_of(table, [](const auto& row) { return row.second.empty(); }))
    return false;
  if (rewrites) return static_cast<bool>(std::ofstream(path) << print(table) << std::flush);
  if (page != print(table)) std::cerr << "The page is out of date. Run: op_table update " << path << "\n";
  return page == print(table);
}

}  // namespace
}  // namespace sickle::test

int main(int argc, char** argv) {
  const std::string_view command = argc == 3 ? argv[1] : "";
  if (command != "check" && command != "update")
    std::cerr << "Usage: op_table check|update PAGE\n";
  else if (ggml_backend_sycl_get_device_count() == 0)
    std::cerr << "There is no SYCL device. ONEAPI_DEVICE_SELECTOR=opencl:cpu offers the CPU.\n";
  else if (sickle::test::run(command == "update", argv[2]))
    return EXIT_SUCCESS;
  return EXIT_FAILURE;
}
