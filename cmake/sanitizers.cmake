# For `make test-sanitizers`. Include it before any target.
set(PROPANE_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(PROPANE_SANITIZE)
  # As quick to compile as -O0, which gives the sanitizers more code to instrument.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
  add_compile_options(-fsanitize=${PROPANE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${PROPANE_SANITIZE})
endif()
