# A project that knows nothing of ringbell. tests/jobs/installed.rs builds it.
cmake_minimum_required(VERSION 3.18)
project(sum C CXX)
find_package(MPI 5.0 REQUIRED)
enable_testing()

configure_file(sum.c sum.cpp COPYONLY)
add_executable(sum_C sum.c)
add_executable(sum_CXX "${CMAKE_CURRENT_BINARY_DIR}/sum.cpp")

foreach(language C CXX)
  target_link_libraries(sum_${language} MPI::MPI_${language})
  add_test(NAME ${language} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 4
    ${MPIEXEC_PREFLAGS} $<TARGET_FILE:sum_${language}> ${MPIEXEC_POSTFLAGS})
  set_tests_properties(${language} PROPERTIES PASS_REGULAR_EXPRESSION "4 ranks of ringbell sum to 6")
endforeach()
