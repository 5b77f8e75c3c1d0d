# All from the system's package manager: scripts/setup.sh installs them.
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Iconv REQUIRED)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
# AVX2, AVX-512 and NEON, and a portable fallback. The SSE targets would only lengthen the build,
# and the kernels size arrays by a vector width that SVE does not fix.
target_compile_definitions(PkgConfig::hwy INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# For text, and for downloads and their checksums. The Arm cross build stops at the kernels.
add_library(text_libraries INTERFACE)
add_library(hub_libraries INTERFACE)
add_library(edit_library INTERFACE)
add_library(flatbuffers_headers INTERFACE)
add_library(http_library INTERFACE)
if(NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
  pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
  find_path(CSV_INCLUDE_DIR csv.h REQUIRED) # Debian's libcsv has no pkg-config file.
  find_library(CSV_LIBRARY csv REQUIRED)
  target_include_directories(text_libraries SYSTEM INTERFACE ${CSV_INCLUDE_DIR})
  target_link_libraries(text_libraries INTERFACE PkgConfig::pcre2 PkgConfig::utf8proc ${CSV_LIBRARY})
  find_package(CURL 7.62 REQUIRED)
  target_link_libraries(hub_libraries INTERFACE CURL::libcurl)
  if(NOT APPLE) # There, CommonCrypto is part of the system's library.
    pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
    target_link_libraries(hub_libraries INTERFACE PkgConfig::crypto)
  endif()
  find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/verifier.h REQUIRED) # Its headers are enough.
  target_include_directories(flatbuffers_headers SYSTEM INTERFACE ${FLATBUFFERS_INCLUDE_DIR})
  # For the lines that `chat` reads. macOS ships libedit without a pkg-config file.
  find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
  find_library(EDIT_LIBRARY edit REQUIRED)
  target_include_directories(edit_library SYSTEM INTERFACE ${EDIT_INCLUDE_DIR})
  target_link_libraries(edit_library INTERFACE ${EDIT_LIBRARY})
  # Debian compiles cpp-httplib into a library, and Homebrew has the header alone.
  pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
  if(httplib_FOUND)
    target_link_libraries(http_library INTERFACE PkgConfig::httplib)
  else()
    find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
    target_include_directories(http_library SYSTEM INTERFACE ${HTTPLIB_INCLUDE_DIR})
  endif()
endif()

if(APPLE)
  set(PROPANE_GEMM_BACKEND cblas CACHE STRING "cblas or blocked")
  set(PROPANE_THREAD_BACKEND dispatch CACHE STRING "dispatch or threads")
else()
  set(PROPANE_GEMM_BACKEND blocked CACHE STRING "blocked or cblas")
  set(PROPANE_THREAD_BACKEND threads)
endif()
if(NOT EXISTS ${PROJECT_SOURCE_DIR}/src/kernels/gemm/${PROPANE_GEMM_BACKEND}.cpp)
  message(FATAL_ERROR "There is no PROPANE_GEMM_BACKEND ${PROPANE_GEMM_BACKEND}; run `make clean`")
endif()
# Folders from which a build takes only the files of its backend.
set(PROPANE_ALTERNATIVES "/src/(kernels/gemm|base/parallel|train/distributed/mpi|gpu/ggml)/")

add_library(gemm_library INTERFACE)
if(PROPANE_GEMM_BACKEND STREQUAL "cblas" AND APPLE)
  target_link_libraries(gemm_library INTERFACE "-framework Accelerate")
  target_compile_definitions(gemm_library INTERFACE ACCELERATE_NEW_LAPACK) # The old is deprecated.
elseif(PROPANE_GEMM_BACKEND STREQUAL "cblas")
  pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
  target_link_libraries(gemm_library INTERFACE PkgConfig::openblas)
endif()

find_package(Threads REQUIRED)
