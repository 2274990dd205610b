// The input is a TFRecord file, plain or compressed.

#include <optional>
#include <vector>

#include "tests/fuzz/support.h"
#include "worker/records/frame_reader.h"
#include "worker/records/record_file.h"

namespace halay::fuzz {
namespace {

using worker::Bookmark;
using worker::Frame;
using worker::FrameReader;
using worker::RecordFile;

// Notes the place before each frame.
void ReadFrom(const RecordFile& file, const Bookmark& start,
              std::vector<Bookmark>& places) {
  FrameReader reader(file, start);
  for (Bookmark place = start; reader.Next(); place = reader.bookmark()) {
    places.push_back(place);
  }
}

void ReadInRanges(const RecordFile& file) {
  constexpr int64_t kRanges = 5;
  for (int64_t range = 0; range < kRanges; ++range) {
    const int64_t begin = file.size * range / kRanges;
    const int64_t end = file.size * (range + 1) / kRanges;
    for (const Frame& frame : ReadFramesIn(file, begin, end)) {
      Expect(frame.offset >= begin && frame.offset < end,
             "a frame starts in its range");
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Folder folder;
  RecordFile file;
  if (!Accepts([&] {
        file = RecordFile::Probe(folder.Add("records", Bytes(data, size)));
      })) {
    return 0;
  }
  std::vector<Bookmark> places;
  const bool sound = Accepts([&] { ReadFrom(file, {}, places); });
  if (!file.compressed()) {
    const bool ranges_are_sound = Accepts([&] { ReadInRanges(file); });
    Expect(ranges_are_sound == sound, "ranges report damage, and only damage");
  }
  if (places.empty()) return 0;

  const size_t skipped = places.size() * 3 / 4;
  std::vector<Bookmark> rest;
  const bool rest_is_sound =
      Accepts([&] { ReadFrom(file, places[skipped], rest); });
  Expect(!sound || (rest_is_sound && skipped + rest.size() == places.size()),
         "a bookmark leads to the rest of the frames");
  return 0;
}

}  // namespace halay::fuzz
