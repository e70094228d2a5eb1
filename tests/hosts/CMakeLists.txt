# Servers, training and whisper.cpp. `make conformance` runs conformance/, whose programs conda-forge lacks.
sickle_add_python_tests()

set_property(TEST hosts/classifier_test APPEND PROPERTY ENVIRONMENT "SICKLE_TEST_CLASSIFIER=$<TARGET_FILE:classifier>")

if(EXISTS "${SICKLE_EXTRA_GGML_ROOT}/bin/whisper-cli")
  set_property(TEST hosts/whisper_test PROPERTY ENVIRONMENT
               "SICKLE_TEST_PLUGIN=$<TARGET_FILE:ggml-sycl-extra>" "SICKLE_TEST_HOSTS=${SICKLE_EXTRA_GGML_ROOT}/bin")
else()
  set_property(TEST hosts/whisper_test PROPERTY DISABLED ON)
endif()
