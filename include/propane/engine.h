// MIL programs on the Neural Engine or its emulator, for C99, Swift and whatever else calls C.
//
// No call throws, prints or keeps a pointer that it was given. Handles may be freed in any order,
// and freeing NULL does nothing. Threads may share an engine; any other handle is for one thread
// at a time. A call that fails sets the handle that it would have made to NULL.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "export.h"

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this is C.

typedef enum propane_status {
  PROPANE_OK = 0,
  PROPANE_ERROR_INVALID = 1,  // An argument is wrong, or there is no such engine here.
  PROPANE_ERROR_DEVICE = 2,   // The engine refused the program, or failed.
  PROPANE_ERROR_MEMORY = 3,
  PROPANE_ERROR_INTERNAL = 4  // This is a bug in propane.
} propane_status;

typedef struct propane_engine propane_engine;
typedef struct propane_program propane_program;
typedef struct propane_weights propane_weights;
typedef struct propane_findings propane_findings;

typedef struct propane_weight_file {
  const char* path;  // It is spelt as in BLOBFILE: "@model_path/weights/wq.bin".
  const void* data;
  size_t size_bytes;
} propane_weight_file;

// This and propane_finding belong to their handle and live as long. They may gain fields.
typedef struct propane_port {
  const char* name;
  const char* dtype;  // MIL's name: "fp16", "fp32", "int8" and so on.
  const int64_t* shape;
  size_t rank;
  size_t elements;
  size_t size_bytes;  // The size is dense: the engine's row padding is added and removed for you.
} propane_port;

typedef struct propane_finding {
  const char* rule;  // "R2"
  bool is_error;     // The chip would refuse the program. Otherwise it would be wrong or slow.
  int line;
  const char* message;
  const char* rewrite;
  const char* chips;  // The rule was seen on these chips: "M1-M3".
  const char* grade;  // This grades the evidence, as `propane mil check` prints it.
} propane_finding;

// NOLINTEND(modernize-use-using)

PROPANE_EXPORT const char* propane_version(void);
// Returns why this thread's last failed call failed, or "". The text lasts until its next failure.
PROPANE_EXPORT const char* propane_last_error(void);

// Engines.

// `device` is "ane" or "emu". The emulator takes a `chip` (NULL for "m4") and `numerics`
// ("faithful" or "wide"; NULL for the first). "ane" follows the machine's own chip.
PROPANE_EXPORT propane_status propane_engine_open(const char* device, const char* chip,
                                                  const char* numerics, propane_engine** engine);
// Counts the programs that the engine has compiled, freed ones included.
PROPANE_EXPORT uint64_t propane_engine_compile_count(const propane_engine* engine);
PROPANE_EXPORT void propane_engine_free(propane_engine* engine);

// Programs.

// `weights` is the file "@model_path/weights/weight.bin", or NULL with a size of 0.
PROPANE_EXPORT propane_status propane_compile(propane_engine* engine, const char* mil_text,
                                              const void* weights, size_t size_bytes,
                                              propane_program** program);
// Compiles a program whose weight files have other names. The engine gets them joined into one.
PROPANE_EXPORT propane_status propane_compile_files(propane_engine* engine, const char* mil_text,
                                                    const propane_weight_file* files, size_t count,
                                                    propane_program** program);
PROPANE_EXPORT void propane_program_free(propane_program* program);

// Ports are sorted by name. An index past the last gives NULL.
PROPANE_EXPORT size_t propane_input_count(const propane_program* program);
PROPANE_EXPORT size_t propane_output_count(const propane_program* program);
PROPANE_EXPORT const propane_port* propane_input(const propane_program* program, size_t index);
PROPANE_EXPORT const propane_port* propane_output(const propane_program* program, size_t index);

// Arrays are whole, dense and row-major, in the port's own type, or as floats that are converted.
// An input keeps its value from one evaluation to the next.
PROPANE_EXPORT propane_status propane_write(propane_program* program, const char* input,
                                            const void* data, size_t size_bytes);
PROPANE_EXPORT propane_status propane_write_floats(propane_program* program, const char* input,
                                                   const float* values, size_t count);
// Blocks until done. Every input must have been written.
PROPANE_EXPORT propane_status propane_evaluate(propane_program* program);
PROPANE_EXPORT propane_status propane_read(propane_program* program, const char* output, void* data,
                                           size_t size_bytes);
PROPANE_EXPORT propane_status propane_read_floats(propane_program* program, const char* output,
                                                  float* values, size_t count);

// Weight files. Each `offset` is the one to give BLOBFILE; the first in a file is 64.

PROPANE_EXPORT propane_status propane_weights_new(propane_weights** weights);
// Adds elements that are already of `dtype`: "fp16", "int8" and so on.
PROPANE_EXPORT propane_status propane_weights_add(propane_weights* weights, const char* dtype,
                                                  const void* data, size_t size_bytes,
                                                  uint64_t* offset);
// Rounds a [rows, cols] matrix to fp16. With `transpose` it is stored as [cols, rows].
PROPANE_EXPORT propane_status propane_weights_add_fp16(propane_weights* weights,
                                                       const float* values, size_t rows,
                                                       size_t cols, bool transpose,
                                                       uint64_t* offset);
// Adds a [rows, cols] matrix as int8, and an fp16 scale for each row, max(abs(row)) / 127: what
// constexpr_affine_dequantize takes, with axis 0 and a zero point of 0.
PROPANE_EXPORT propane_status propane_weights_add_quantized(propane_weights* weights,
                                                            const float* values, size_t rows,
                                                            size_t cols, uint64_t* offset,
                                                            uint64_t* scales_offset);
// Returns the file so far. The pointer lasts until the next addition.
PROPANE_EXPORT const void* propane_weights_data(const propane_weights* weights);
PROPANE_EXPORT size_t propane_weights_size(const propane_weights* weights);
PROPANE_EXPORT void propane_weights_free(propane_weights* weights);

// These do `propane mil check`, which fails only on text that does not parse or an unknown chip.

PROPANE_EXPORT propane_status propane_check(const char* mil_text, const char* chip,
                                            propane_findings** findings);
PROPANE_EXPORT size_t propane_findings_count(const propane_findings* findings);
PROPANE_EXPORT const propane_finding* propane_findings_at(const propane_findings* findings,
                                                          size_t index);
PROPANE_EXPORT void propane_findings_free(propane_findings* findings);

#ifdef __cplusplus
}
#endif
