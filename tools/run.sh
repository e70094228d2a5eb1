#!/usr/bin/env bash
# Answers PROMPT with MODEL through stock llama.cpp, every layer on Sickle.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

choose_present_targets
if [[ ${MODEL:-} ]]; then
  model=$(absolute "$MODEL")
  [[ -f $model ]] || fail "MODEL must name a GGUF file, and there is no file $model"
else
  model=$(python "$checkout/tools/chat_model.py" q8_0)
fi
build_targets ggml-sycl ur_adapter_cuda
choose_device

prompt=${PROMPT:-Why is the sky blue? Answer in one sentence.}
log=$(mktemp "$build/run.XXXXXX.log")
trap 'rm -f "$log"' EXIT
say "Asking ${model##*/}: $prompt"
# This llama.cpp loads a plugin only when it is given --device.
GGML_BACKEND_PATH=$build/lib/libggml-sycl.so llama-completion --device "${device%%:*}" --gpu-layers all \
  --model "$model" --ctx-size 4096 --predict 512 --temp 0 --repeat-penalty 1.1 \
  --jinja --single-turn --no-escape --no-display-prompt --prompt "$prompt" </dev/null 2>"$log" || {
  tail -n 20 "$log" >&2
  fail "llama.cpp could not run $model"
}

echo "Device: $device"
sed -En 's/.* prompt eval time = .*, +([0-9.]+) tokens per second.*/Prompt: \1 tokens a second/p
         s/.*: +eval time = .*, +([0-9.]+) tokens per second.*/Answer: \1 tokens a second/p' "$log"
