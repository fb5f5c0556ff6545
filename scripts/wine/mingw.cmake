include(${CMAKE_CURRENT_LIST_DIR}/../../.cargo/without-common.cmake)

# MinGW does not align the stack for AVX, and its headers lack some of Windows 10.
add_compile_options(-Wa,-muse-unaligned-vector-move)
add_compile_definitions(_WIN32_WINNT=0x0601)

# ggml drops "lib" from its libraries' names on Windows, and the bindings then miss them.
function(restore_library_names)
  set_target_properties(ggml ggml-base ggml-cpu PROPERTIES PREFIX lib)
endfunction()
cmake_language(DEFER CALL restore_library_names)

# The bindings link every library that is installed. With libstdc++ as a DLL, its thread-local
# variables are not the program's, and std::call_once crashes.
if(PROJECT_NAME STREQUAL "llama.cpp")
  execute_process(
    COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
    OUTPUT_VARIABLE static_runtime
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  install(FILES ${static_runtime} DESTINATION lib)
endif()
