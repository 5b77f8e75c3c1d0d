# All from the system's package manager: scripts/setup.sh installs them.
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
# AVX2, AVX-512 and NEON, and a portable fallback. The SSE targets would only lengthen the build,
# and the kernels size arrays by a vector width that SVE does not fix.
target_compile_definitions(PkgConfig::hwy INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Not find_package(dnnl): Debian's config file demands OpenCL's development files.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(dnnl UNKNOWN IMPORTED)
set_target_properties(dnnl PROPERTIES IMPORTED_LOCATION ${DNNL_LIBRARY}
                                      INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})
set(PROPANE_GEMM dnnl)
set(PROPANE_GEMM_BACKEND onednn)
# Folders of which a build takes one file.
set(PROPANE_ALTERNATIVES "/src/kernels/gemm/")

# oneDNN's own pool, so that two pools never compete for the cores.
find_package(OpenMP REQUIRED)
set(PROPANE_THREADS OpenMP::OpenMP_CXX)
