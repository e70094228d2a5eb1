// Trains a small classifier with ggml-opt on the device that its argument names, and prints the loss of each epoch.
#include <ggml-cpp.h>
#include <ggml-opt.h>

#include <array>
#include <cmath>
#include <memory>
#include <numbers>
#include <print>
#include <random>
#include <vector>

namespace {

constexpr int64_t features = 2, hidden = 64, classes = 3;
constexpr int64_t training_points = 1024, validation_points = 256, batch = 32;
constexpr int batches_per_step = 4;  // gradients add up over this many batches
constexpr int epochs = 8;

using Dataset = std::unique_ptr<ggml_opt_dataset, decltype(&ggml_opt_dataset_free)>;
using Optimizer = std::unique_ptr<ggml_opt_context, decltype(&ggml_opt_free)>;
using Result = std::unique_ptr<ggml_opt_result, decltype(&ggml_opt_result_free)>;

// Points on interleaved spirals, each labelled with its arm.
Dataset spirals(std::mt19937& random) {
  constexpr int64_t count = training_points + validation_points;
  Dataset dataset(ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, features, classes, count, 1),
                  ggml_opt_dataset_free);
  float* points = ggml_get_data_f32(ggml_opt_dataset_data(dataset.get()));
  float* labels = ggml_get_data_f32(ggml_opt_dataset_labels(dataset.get()));
  std::uniform_real_distribution<float> along(0.3f, 3);
  std::normal_distribution<float> across(0, 0.2f);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t arm = i % classes;
    const float radius = along(random);
    const float angle = 2 * std::numbers::pi_v<float> * arm / classes + 1.5f * radius + across(random);
    points[features * i] = radius * std::cos(angle);
    points[features * i + 1] = radius * std::sin(angle);
    for (int64_t label = 0; label < classes; ++label) labels[classes * i + label] = label == arm;
  }
  return dataset;
}

struct Layer {
  ggml_tensor* weights;
  ggml_tensor* bias;

  Layer(ggml_context* context, int64_t inputs, int64_t outputs)
      : weights(ggml_new_tensor_2d(context, GGML_TYPE_F32, inputs, outputs)),
        bias(ggml_new_tensor_1d(context, GGML_TYPE_F32, outputs)) {
    ggml_set_param(weights);
    ggml_set_param(bias);
  }

  void randomize(std::mt19937& random) const {
    std::normal_distribution<float> weight(0, 1 / std::sqrt(static_cast<float>(weights->ne[0])));
    for (ggml_tensor* tensor : {weights, bias}) {
      std::vector<float> values(ggml_nelements(tensor));
      for (float& value : values) value = weight(random);
      ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
    }
  }

  ggml_tensor* operator()(ggml_context* graph, ggml_tensor* x) const {
    return ggml_add(graph, ggml_mul_mat(graph, weights, x), bias);
  }
};

// Holds tensors' descriptions. Their data lives in a backend's buffer.
ggml_context_ptr new_context() {
  constexpr int graphs = 3;  // forward; with gradients; with the optimizer's step
  const size_t bytes = GGML_DEFAULT_GRAPH_SIZE * ggml_tensor_overhead() +
                       graphs * ggml_graph_overhead_custom(GGML_DEFAULT_GRAPH_SIZE, true);
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}));
}

ggml_opt_optimizer_params adamw_settings(void* /*user_data*/) {
  ggml_opt_optimizer_params settings = ggml_opt_get_default_optimizer_params(nullptr);
  settings.adamw.alpha = 0.01f;
  settings.adamw.wd = 0.01f;
  return settings;
}

void run_epochs(ggml_opt_context_t optimizer, ggml_opt_dataset_t dataset) {
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Result training(ggml_opt_result_init(), ggml_opt_result_free);
    const Result validation(ggml_opt_result_init(), ggml_opt_result_free);
    ggml_opt_dataset_shuffle(optimizer, dataset, training_points);
    ggml_opt_epoch(optimizer, dataset, training.get(), validation.get(), training_points, nullptr, nullptr);
    double loss = 0, accuracy = 0;
    ggml_opt_result_loss(training.get(), &loss, nullptr);
    ggml_opt_result_accuracy(validation.get(), &accuracy, nullptr);
    std::println("epoch {:2}  loss {:.6f}  accuracy {:.3f}", epoch, loss, accuracy);
  }
}

void train(ggml_backend_t device) {
  // The scheduler prefers its first backend, and requires the CPU as its last.
  const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  std::array backends{device, cpu.get()};
  const ggml_backend_sched_ptr scheduler(
      ggml_backend_sched_new(backends.data(), nullptr, backends.size(), GGML_DEFAULT_GRAPH_SIZE, false, true));

  std::mt19937 random(1);
  const ggml_context_ptr model = new_context();
  ggml_tensor* points = ggml_new_tensor_2d(model.get(), GGML_TYPE_F32, features, batch);
  const std::array layers{Layer(model.get(), features, hidden), Layer(model.get(), hidden, hidden),
                          Layer(model.get(), hidden, classes)};
  const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(model.get(), device));
  for (const Layer& layer : layers) layer.randomize(random);

  const ggml_context_ptr graph = new_context();
  ggml_tensor* x = ggml_silu(graph.get(), layers[0](graph.get(), points));
  x = ggml_silu(graph.get(), layers[1](graph.get(), x));

  ggml_opt_params settings = ggml_opt_default_params(scheduler.get(), GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
  settings.ctx_compute = graph.get();
  settings.inputs = points;
  settings.outputs = layers[2](graph.get(), x);
  settings.opt_period = batches_per_step;
  settings.optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW;
  settings.get_opt_pars = adamw_settings;
  const Optimizer optimizer(ggml_opt_init(settings), ggml_opt_free);
  run_epochs(optimizer.get(), spirals(random).get());
}

}  // namespace

int main(int count, char** arguments) {
  ggml_backend_load_all();
  const ggml_backend_ptr device(count == 2 ? ggml_backend_init_by_name(arguments[1], nullptr) : nullptr);
  if (!device) {
    std::print(stderr, "Usage: classifier DEVICE\nThe devices are:");
    for (size_t i = 0; i < ggml_backend_dev_count(); ++i)
      std::print(stderr, " {}", ggml_backend_dev_name(ggml_backend_dev_get(i)));
    std::println(stderr);
    return 1;
  }
  train(device.get());
}
