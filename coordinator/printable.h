#ifndef HALAY_COORDINATOR_PRINTABLE_H_
#define HALAY_COORDINATOR_PRINTABLE_H_

#include <string>
#include <string_view>

namespace halay::coordinator {

// Valid UTF-8 that moves no cursor: control characters, marks that reorder text
// and bytes that are not UTF-8 are spelled as \xNN.
std::string Printable(std::string_view bytes);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_PRINTABLE_H_
