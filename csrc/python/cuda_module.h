#pragma once

#include <pybind11/pybind11.h>

namespace symnet::python {

void define_cuda(pybind11::module_ module);

}  // namespace symnet::python
