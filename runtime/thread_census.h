// Whether any thread of this process can still do anything of its own accord.

#ifndef HALAY_RUNTIME_THREAD_CENSUS_H_
#define HALAY_RUNTIME_THREAD_CENSUS_H_

#include <sys/types.h>

#include <span>

namespace halay {

// The calling thread, as the kernel numbers it.
pid_t ThreadId();

// True if each thread is the caller, one of `waiters`, a library's, or asleep
// until another thread wakes it. False where the kernel does not tell.
bool OtherThreadsAreInert(std::span<const pid_t> waiters);

}  // namespace halay

#endif  // HALAY_RUNTIME_THREAD_CENSUS_H_
