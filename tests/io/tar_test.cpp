#include <paddock/detail/io/tar.hpp>

#include <clocale>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include "support/support.hpp"

namespace {

using pd::detail::TarCompression;
using pd::detail::TarEntry;
using pd::detail::TarError;
using pd::detail::TarReader;
using pd::detail::TarWriter;
using TarContents = std::vector<std::pair<TarEntry, std::string>>;

std::string tar_of(const TarContents& contents, TarCompression compression = TarCompression::none) {
  std::string bytes;
  TarWriter writer([&](std::string_view piece) { bytes += piece; }, compression);
  for (const auto& [entry, content] : contents) {
    writer.begin(entry);
    writer.write(content);
  }
  writer.finish();
  return bytes;
}

TarContents contents_of(TarReader&& reader) {
  TarContents contents;
  while (auto entry = reader.next()) {
    std::string& content = contents.emplace_back(*std::move(entry), "").second;
    for (auto piece = reader.read(); !piece.empty(); piece = reader.read()) content += piece;
  }
  return contents;
}

}  // namespace

TEST_CASE("A tar archive gives back what went in, however it is cut") {
  const auto compression = GENERATE(TarCompression::none, TarCompression::gzip);
  const TarContents contents{
      {{.kind = TarEntry::Kind::directory, .name = "a b", .mode = 01750, .user = 3'000'000, .group = 7}, ""},
      {{.name = "a b/\xff\n" + std::string(300, 'n'), .mtime_ns = 1'700'000'000'123'456'789, .size = 200'000},
       std::string(200'000, 'x')},
      {{.name = "e\u0301"}, ""},
      {{.kind = TarEntry::Kind::symlink, .name = "link", .target = "../\xfe"}, ""},
      {{.kind = TarEntry::Kind::hard_link, .name = "twin", .target = "e\u0301"}, ""}};
  const std::string bytes = tar_of(contents, compression);
  CHECK(bytes.starts_with("\x1f\x8b") == (compression == TarCompression::gzip));
  std::mt19937 random(3);  // NOLINT(*-msc51-cpp,*-msc32-c): the same cases each time
  for (int round = 0; round < 10; ++round) {
    std::string_view rest = bytes;
    const auto source = [&] {
      const std::string_view piece = rest.substr(0, 1 + random() % 2000);
      rest.remove_prefix(piece.size());
      return piece;
    };
    CHECK((contents_of(TarReader(source)) == contents));
  }
}

TEST_CASE("The names in an archive of tar's own stay as they are, in any locale") {
  const support::TempDir folder;
  const std::string name = "e\u0301 \u65e5\u672c";
  support::write_file(folder / "in" / name, "text");
  const std::string format = GENERATE("gnu", "pax");
  const std::string command = "cd '" + folder.path().native() + "/in' && tar -czf ../out --format=" + format + " *";
  REQUIRE(std::system(command.c_str()) == 0);
  const std::string bytes = support::read_file(folder / "out");
  for (const char* locale : {"C.UTF-8", "C"}) {
    REQUIRE(std::setlocale(LC_CTYPE, locale) != nullptr);
    const auto contents = contents_of(TarReader(bytes));
    CHECK(contents.at(0).first.name == name);
    CHECK(contents.at(0).second == "text");
  }
}

TEST_CASE("A faulty tar archive or entry is refused") {
  const std::string whole = tar_of({{{.name = "f", .size = 5000}, std::string(5000, 'x')}});
  CHECK_ERROR(contents_of(TarReader(std::string_view(whole).substr(0, 3000))), TarError, "cannot read a tar archive");
  CHECK_THROWS_AS(contents_of(TarReader(std::string(2000, 'x'))), TarError);
  CHECK_ERROR(tar_of({{{.name = "f", .size = 2}, "x"}}), TarError, "shorter");
  CHECK_ERROR(tar_of({{{.name = "f", .size = 2}, "xyz"}}), TarError, "longer");
  CHECK_ERROR(tar_of({{{.name = std::string("a\0b", 3)}, ""}}), TarError, "NUL");

  CHECK_THROWS_AS(TarReader([]() -> std::string_view { throw pd::CancelledError(); }), pd::CancelledError);
  TarWriter writer([](std::string_view) { throw pd::CancelledError(); });
  CHECK_THROWS_AS(writer.finish(), pd::CancelledError);
}
