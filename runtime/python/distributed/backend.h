#ifndef HALAY_RUNTIME_PYTHON_DISTRIBUTED_BACKEND_H_
#define HALAY_RUNTIME_PYTHON_DISTRIBUTED_BACKEND_H_

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/python/distributed/group.h"

namespace halay::python {

// What torch.distributed calls.
c10::intrusive_ptr<c10d::Backend> MakeBackend(std::shared_ptr<Group> group);

}  // namespace halay::python

#endif  // HALAY_RUNTIME_PYTHON_DISTRIBUTED_BACKEND_H_
