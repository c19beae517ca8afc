# cmake -S . -B build/cmake -DPython_EXECUTABLE=<a python that has torch>
# cmake --build build/cmake && ctest --test-dir build/cmake
cmake_minimum_required(VERSION 3.19)
project(torchbench_native LANGUAGES CXX)

set(LIBTORCH "" CACHE PATH "An unpacked libtorch: build all but the extension, with no Python")
option(TORCHBENCH_WERROR "Treat compiler warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${TORCHBENCH_WERROR}>:-Werror>)

if(LIBTORCH)
  set(recipe_includes ${LIBTORCH}/include)
  set(recipe_libraries ${LIBTORCH}/lib)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/torchbench_native/_native/recipe.py describe
    OUTPUT_VARIABLE recipe COMMAND_ERROR_IS_FATAL ANY)
  foreach(key module suffix includes python_include libraries abi)
    string(JSON recipe_${key} GET "${recipe}" ${key})
  endforeach()
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${recipe_abi})
endif()

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${recipe_includes})
target_link_directories(libtorch INTERFACE ${recipe_libraries})
target_link_libraries(libtorch INTERFACE torch_cpu c10)

add_library(core STATIC csrc/core/event_counter.cpp csrc/core/reference.cpp)
# As in recipe.py: every build must make the same code of the reference workload.
set_source_files_properties(csrc/core/reference.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(core PUBLIC csrc)

add_library(runtimes STATIC csrc/runtime/runtimes.cpp
  csrc/runtime/allocations.cpp csrc/runtime/layer_recorder.cpp csrc/runtime/script_layers.cpp
  csrc/runtime/thread_pool.cpp)
set_target_properties(runtimes PROPERTIES UNITY_BUILD ON)  # torch's headers are read once
target_link_libraries(runtimes PUBLIC core libtorch)

add_executable(torchbench_load csrc/standalone/flags.cpp csrc/standalone/main.cpp)
# AOTInductor's code needs libtorch.so to be loaded already, though we call nothing in it.
target_link_libraries(torchbench_load PRIVATE runtimes -Wl,--no-as-needed torch -Wl,--as-needed)
# FAI-PEP copies the program elsewhere: it looks beside itself, then where it was built.
set_target_properties(torchbench_load PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;$ORIGIN/lib;${recipe_libraries}")

if(NOT LIBTORCH)
  # To use this binary, point TORCHBENCH_NATIVE_CACHE at the build folder.
  add_library(extension MODULE csrc/python/models.cpp csrc/python/timing.cpp csrc/python/layers.cpp)
  target_include_directories(extension SYSTEM PRIVATE ${recipe_python_include})
  target_compile_definitions(extension PRIVATE TORCH_EXTENSION_NAME=${recipe_module})
  target_link_libraries(extension PRIVATE runtimes torch_python)
  set_target_properties(extension PROPERTIES
    PREFIX "" OUTPUT_NAME ${recipe_module} SUFFIX ${recipe_suffix})
  # Its name holds a hash of the sources, so an edit must run the recipe again.
  file(GLOB hashed CONFIGURE_DEPENDS csrc/core/* csrc/runtime/* csrc/python/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hashed})
endif()

enable_testing()
foreach(test timing_loop_test request_loop_test ledger_test step_clock_test reference_test event_timer_test)
  add_executable(${test} tests/cpp/${test}.cpp)
  target_link_libraries(${test} PRIVATE core)
  add_test(NAME ${test} COMMAND ${test})
endforeach()
target_link_libraries(event_timer_test PRIVATE libtorch)
