# An outside project, like a user's. tests/test_embedding.py builds it against the installed package.
cmake_minimum_required(VERSION 3.22)
project(embedding_checks LANGUAGES CXX)

find_package(SymNetFast 0.1 REQUIRED)
add_link_options(-Wl,--as-needed)
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../../examples/cpp example)

add_library(check_scorer_code OBJECT check_scorer.cpp)
target_link_libraries(check_scorer_code PUBLIC SymNetFast::SymNetFast)
add_executable(check_scorer)
target_link_libraries(check_scorer PRIVATE check_scorer_code)

add_executable(check_tagger check_tagger.cpp)
target_link_libraries(check_tagger PRIVATE SymNetFast::SymNetFast)

# check_scorer with LibTorch alone.
get_target_property(libraries SymNetFast::SymNetFast INTERFACE_LINK_LIBRARIES)
list(FILTER libraries INCLUDE REGEX "lib(torch_cpu|c10)\\.")
add_executable(without_operators $<TARGET_OBJECTS:check_scorer_code>)
target_link_libraries(without_operators PRIVATE ${libraries})
