// The input is the payload of a record: a tf.train.Example.

#include "tests/fuzz/support.h"
#include "worker/records/example_codec.h"

namespace halay::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr worker::RecordShape kShape = {
      .sequence_length = 8, .predictions = 2, .vocabulary_size = 200};
  worker::PretrainingRecord record;
  if (Accepts([&] { record = DecodeRecord(Bytes(data, size), kShape); })) {
    Expect(DecodeRecord(EncodeRecord(record, kShape), kShape) == record,
           "a record survives encoding");
  }
  return 0;
}

}  // namespace halay::fuzz
