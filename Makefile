# The front door. Each command is a script in tools/ that sets up whatever it needs.
define HELP
make run      [PROMPT=TEXT] [MODEL=FILE]    answer a prompt on the best device
make test     [TESTS=REGEX] [LABEL=SET]     build and run the tests, or the set gpu_schedule, sanitizers or large
make plugin   [GGML_ROOT=DIR] [OUT=DIR]     build OUT/libggml-sycl.so for the ggml in GGML_ROOT
make bundle   [GGML_ROOT=DIR] [OUT=DIR]     write OUT/sickle.tar.xz, which runs on any supported machine
make install  [GGML_ROOT=DIR] [PREFIX=DIR]  install the same files in PREFIX/lib/sickle
make bench    [GGML_ROOT=DIR] [PEER=PLUGIN] [ROWS=REGEX]  time Sickle and a peer under GGML_ROOT/bin
make conformance GGML_ROOT=DIR [TESTS=TEXT] run ggml's own tests, RPC and training with its programs
make vendors                                compile for Intel, AMD and older NVIDIA cards, and test oneMKL
make lint     [FILES=REGEX]                 check formatting, C++, Python and shell
SICKLE_TARGETS="spir64 sm_80 sm_90a" chooses the devices to build for, and ONEMKL=on adds the oneMKL module.
endef

COMMANDS := run test plugin bundle install bench conformance vendors lint
SETTINGS := PROMPT MODEL TESTS LABEL GGML_ROOT OUT PREFIX PEER ROWS FILES SICKLE_TARGETS ONEMKL

# Settings reach the scripts through the environment, and neither make nor a shell expands them.
$(foreach name,$(SETTINGS),$(eval override export $(name) := $$(value $(name))))
MAKEOVERRIDES :=

.PHONY: help $(COMMANDS)
help:
	@$(info $(HELP)):

$(COMMANDS):
	@tools/$@.sh
