#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_BINDING_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_BINDING_H_

#include <pybind11/pybind11.h>

namespace halay::python {

// Adds what halay.distributed uses.
void BindProcessGroup(pybind11::module_& module);

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_BINDING_H_
