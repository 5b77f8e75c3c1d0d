// Projects four tokens from three channels to two, on "emu" or on the engine that is named.
#include <propane/engine.h>
#include <stdio.h>
#include <stdlib.h>

// The first blob of a weight file is at offset 64.
static const char kProgram[] =
    "program(1.3) {\n"
    "  func main<ios18>(tensor<fp16, [1, 3, 1, 4]> x) {\n"
    "    tensor<fp16, [2, 3, 1, 1]> w = const()[val = tensor<fp16, [2, 3, 1, 1]>(BLOBFILE(\n"
    "        path = string(\"@model_path/weights/weight.bin\"), offset = uint64(64)))];\n"
    "    tensor<fp16, [1, 2, 1, 4]> y = conv(x = x, weight = w, pad_type = string(\"valid\"),\n"
    "        strides = tensor<int32, [2]>([1, 1]), pad = tensor<int32, [4]>([0, 0, 0, 0]),\n"
    "        dilations = tensor<int32, [2]>([1, 1]), groups = int32(1));\n"
    "  } -> (y);\n"
    "}\n";

static void check(propane_status status) {
  if (status == PROPANE_OK) return;
  fprintf(stderr, "error: %s\n", propane_last_error());
  exit(2);
}

int main(int argc, char** argv) {
  const float w[2 * 3] = {1, 2, 3, -1, 0, 0.5F};
  const float x[3 * 4] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  float y[2 * 4];

  propane_engine* engine;
  check(propane_engine_open(argc > 1 ? argv[1] : "emu", NULL, NULL, &engine));

  propane_weights* weights;
  uint64_t offset;
  check(propane_weights_new(&weights));
  check(propane_weights_add_fp16(weights, w, 2, 3, false, &offset));

  propane_program* program;
  check(propane_compile(engine, kProgram, propane_weights_data(weights),
                        propane_weights_size(weights), &program));
  propane_weights_free(weights);

  check(propane_write_floats(program, "x", x, sizeof x / sizeof *x));
  check(propane_evaluate(program));
  check(propane_read_floats(program, "y", y, sizeof y / sizeof *y));

  const propane_port* port = propane_output(program, 0);
  printf("%s (%s):", port->name, port->dtype);
  for (size_t i = 0; i < port->elements; ++i) printf(" %g", y[i]);
  printf("\n");

  propane_program_free(program);
  propane_engine_free(engine);
  return 0;
}
