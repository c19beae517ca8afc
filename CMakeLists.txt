# cmake -S . -B build/cmake -DPython_EXECUTABLE=<a python that has torch>
# cmake --build build/cmake && ctest --test-dir build/cmake
cmake_minimum_required(VERSION 3.19)
project(torchbench_native LANGUAGES CXX)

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

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/torchbench_native/_native/recipe.py describe
  OUTPUT_VARIABLE recipe COMMAND_ERROR_IS_FATAL ANY)
foreach(key module suffix includes python_include libraries abi)
  string(JSON recipe_${key} GET "${recipe}" ${key})
endforeach()
# The module's name holds a hash of the sources, so an edit must run the recipe again.
file(GLOB hashed CONFIGURE_DEPENDS csrc/core/* csrc/runtime/* csrc/python/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hashed})

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${recipe_includes})
target_link_directories(libtorch INTERFACE ${recipe_libraries})
target_link_libraries(libtorch INTERFACE torch_cpu c10)
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${recipe_abi})

add_library(core STATIC csrc/core/event_counter.cpp)
target_include_directories(core PUBLIC csrc)

add_library(runtimes STATIC csrc/runtime/runtimes.cpp)
target_link_libraries(runtimes PUBLIC core libtorch)

# To use this binary, point TORCHBENCH_NATIVE_CACHE at the build folder.
add_library(extension MODULE csrc/python/models.cpp csrc/python/timing.cpp)
target_include_directories(extension SYSTEM PRIVATE ${recipe_python_include})
target_compile_definitions(extension PRIVATE TORCH_EXTENSION_NAME=${recipe_module})
target_link_libraries(extension PRIVATE runtimes torch_python)
set_target_properties(extension PROPERTIES
  PREFIX "" OUTPUT_NAME ${recipe_module} SUFFIX ${recipe_suffix})

enable_testing()
foreach(test timing_loop_test event_timer_test)
  add_executable(${test} tests/cpp/${test}.cpp)
  target_link_libraries(${test} PRIVATE core)
  add_test(NAME ${test} COMMAND ${test})
endforeach()
target_link_libraries(event_timer_test PRIVATE libtorch)
