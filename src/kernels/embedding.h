// Looking rows up in a table. There is one id for each row of y, and -1 stands for zeros.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

void embed(const Matrix& table, const int32_t* ids, const Matrix& y);

// Adds to d_table.
void embed_grad(const int32_t* ids, const Matrix& dy, const Matrix& d_table);

}  // namespace propane::kernels
