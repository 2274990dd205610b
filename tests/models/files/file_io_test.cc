#include "models/files/file_io.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <system_error>

#include "models/files/file_descriptor.h"
#include "models/files/json_file.h"
#include "models/files/safetensors_writer.h"
#include "models/files/weight_reader.h"
#include "models/input_error.h"

namespace halay::models {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class FileIoTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "halay-files-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
    file = folder / "model.safetensors";
  }
  void TearDown() override { fs::remove_all(folder); }

  auto Naming(const std::string& cause) const {
    return AllOf(HasSubstr(file.string()), HasSubstr(cause));
  }

  fs::path folder;
  fs::path file;
};

TEST_F(FileIoTest, KeepsEveryByte) {
  const std::string content = std::string(200'000, '\0') + "\r\n\xFF";
  WriteFile(file, "old");
  WriteFile(file, content);
  EXPECT_EQ(ReadFile(file), content);
}

TEST_F(FileIoTest, AFailedWriteLeavesTheOldFileAndNothingElse) {
  WriteFile(file, "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {10, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    WriteFile(file, "more than ten bytes");
  } catch (const std::system_error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(message, Naming("too large"));
  EXPECT_EQ(ReadFile(file), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(FileIoTest, WritingOverALinkSparesItsTarget) {
  WriteFile(folder / "blob", "cached");
  fs::create_symlink("blob", file);
  WriteFile(file, "new");
  EXPECT_EQ(ReadFile(folder / "blob"), "cached");
}

TEST_F(FileIoTest, PipesWork) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor reading(ends[0]);
  WriteFile("/dev/fd/" + std::to_string(ends[1]), "piped");
  close(ends[1]);
  EXPECT_EQ(ReadFile("/dev/fd/" + std::to_string(ends[0])), "piped");
}

TEST_F(FileIoTest, JsonMayHaveAByteOrderMark) {
  WriteFile(file, "\xEF\xBB\xBF{\"a\": 1}\r\n");
  EXPECT_EQ(ReadJsonFile(file).at("a").get<int>(), 1);
}

TEST_F(FileIoTest, OnlyOpenBracketsOutsideStringsCountAsDepth) {
  const std::string open(255, '[');
  const std::string text =
      open + R"([], ["\\", "\")" + open + R"("])" + std::string(255, ']');
  EXPECT_NO_THROW(ParseJson(text, "text"));
  EXPECT_THROW(ParseJson("[" + text + "]", "text"), InputError);
}

TEST_F(FileIoTest, JsonErrorsNameTheFileAndTheCause) {
  const auto read = [&] { ReadJsonFile(file); };
  EXPECT_THAT(read, ThrowsMessage<InputError>(Naming("No such file")));
  for (const auto& [content, cause] : std::map<std::string, std::string>{
           {"", "is empty"},
           {"{\n\"a\": 1,\n}", "line 3, column 1"},
           {"[1e999]", "overflow"},
           {std::string(1 << 20, '[') + std::string(1 << 20, ']'), "256 deep"},
           {"\xFF\xFE{", "UTF-16"},
           {"version https://git-lfs.github.com/spec/v1", "Git LFS"}}) {
    WriteFile(file, content);
    EXPECT_THAT(read, ThrowsMessage<InputError>(Naming(cause)));
  }
}

TEST_F(FileIoTest, TensorsMustFitTheirValues) {
  std::array<float, 3> values = {1, 2, 3};
  const NamedValues good = {"a", {3}, values};
  const NamedValues bad = {"b", {2, 2}, values};
  EXPECT_THROW(WriteSafetensors(file, {&bad, 1}), std::invalid_argument);
  EXPECT_THROW(WriteSafetensors(file, std::array{good, good}),
               std::invalid_argument);
  WriteSafetensors(file, {&good, 1});
  const auto reader = WeightReader::Open(folder);
  EXPECT_THROW(reader->Read("a", std::span(values).first(2)),
               std::invalid_argument);
  EXPECT_THAT([&] { reader->Read("b", values); },
              ThrowsMessage<InputError>(Naming("has no tensor 'b'")));
}

}  // namespace
}  // namespace halay::models
