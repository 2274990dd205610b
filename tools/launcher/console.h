// Merges the output of many processes into this one's stdout and stderr.

#ifndef HALAY_TOOLS_LAUNCHER_CONSOLE_H_
#define HALAY_TOOLS_LAUNCHER_CONSOLE_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

// The width of the terminal on stderr, if there is one.
std::optional<int> TerminalColumns();

// Writes whole tagged lines, and keeps the latest progress bar below them on a
// terminal. Its calls block while a reader stalls. Not thread-safe.
class Console {
 public:
  // One stream of one process.
  struct Stream {
    std::string tag;
    int destination = -1;  // STDOUT_FILENO or STDERR_FILENO.
    bool timestamps = false;
    UniqueFd log{-1};     // If valid, gets the lines too, without the tag.
    std::string partial;  // Text whose line has not ended yet.
    std::string bar;      // The latest text that ended in a carriage return.
  };

  // Returns false once nobody reads the stream's destination.
  bool Feed(Stream& stream, std::string_view bytes);

  // Prints what `stream` still holds. Call it before the stream is destroyed.
  void End(Stream& stream);

  // Prints a message of the launcher's own.
  void Say(std::string_view message);

 private:
  enum class Health { kGood, kFailing, kClosed };

  // The whole lines of one Feed.
  struct Lines {
    std::string time;  // What goes before each, if anything.
    std::string shown;
    std::string logged;
  };

  static void EndLine(Stream& stream, Lines& lines);
  void Log(Stream& stream, std::string_view lines);
  void EndBar(Stream& stream);
  // Erases the bar, writes `lines` and draws the current bar.
  void Print(int destination, std::string_view lines);
  void Write(int destination, std::string_view bytes);

  const bool terminal_ = TerminalColumns().has_value();
  std::vector<const Stream*> bar_owners_;  // The last to draw is last.
  bool bar_on_screen_ = false;
  std::array<Health, 3> health_ = {};  // By descriptor.
};

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_CONSOLE_H_
