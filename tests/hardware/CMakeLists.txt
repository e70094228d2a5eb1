# What Sickle makes of cards that are not here, and the check that guards their matrix paths.
add_executable(hardware_tests listing_test.cpp self_check_test.cpp)
target_link_libraries(hardware_tests PRIVATE sickle GTest::gmock_main)
set_target_properties(hardware_tests PROPERTIES BUILD_RPATH "$ORIGIN/../lib;${SICKLE_TOOLCHAIN}/lib")
add_test(NAME hardware/listings COMMAND hardware_tests --gtest_brief=1 --gtest_filter=Listings.*)
add_test(NAME hardware/self_check COMMAND hardware_tests --gtest_brief=1 --gtest_filter=SelfCheck.*)
sickle_add_python_tests()
