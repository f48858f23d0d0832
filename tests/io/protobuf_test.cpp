#include <random>

#include <paddock/detail/io/protobuf_structs.hpp>

#include "support/support.hpp"

namespace {

namespace proto = pd::detail::proto;
using namespace std::string_literals;

enum class Colour : std::int32_t { none, red };  // NOLINT(performance-enum-size): the size of a protobuf enum

struct Leaf {
  std::int32_t number = 0;
  std::string text{};
  static constexpr std::array tags{1, 2};
  bool operator==(const Leaf&) const = default;
};

struct Tree {
  Leaf leaf{};
  std::optional<Leaf> spare{};
  std::optional<std::uint64_t> count{};
  std::vector<std::string> names{};
  std::map<std::string, Leaf> index{};
  Colour colour{};
  bool flag = false;
  float narrow = 0;
  double wide = 0;
  static constexpr std::array tags{3, 4, 5, 6, 7, 8, 9, 10, 301};
  bool operator==(const Tree&) const = default;
};

}  // namespace

TEST_CASE("structs are encoded as protobuf's guide shows") {
  CHECK(proto::encode(Leaf{.number = 150}) == "\x08\x96\x01");
  CHECK(proto::encode(Leaf{.text = "testing"}) == "\x12\x07testing");
  CHECK(proto::encode(Tree{.leaf = {.number = 150}}) == "\x1a\x03\x08\x96\x01");
  CHECK(proto::encode(Leaf{.number = -2}) == "\x08\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01");
  CHECK(proto::encode(Tree{.narrow = 1.5F, .wide = -2}) == "\x55\0\0\xc0\x3f\xe9\x12\0\0\0\0\0\0\0\xc0"s);
  CHECK(proto::encode(Tree{}).empty());
  CHECK(proto::encode(Tree{.spare = Leaf{}, .count = 0, .names = {""}}) == "\x22\0\x28\0\x32\0"s);
}

TEST_CASE("a message survives encoding, and damaged bytes give an error or a message") {
  std::mt19937_64 random(8);
  const auto text = [&] { return std::string(random() % 4, static_cast<char>(random())); };
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    const Tree tree{.leaf = {static_cast<std::int32_t>(random()), text()},
                    .count = random(),
                    .names = {text(), text()},
                    .index = {{text(), {1, text()}}, {text(), {}}},
                    .colour = Colour::red,
                    .flag = random() % 2 == 0,
                    .narrow = 1.5F,
                    .wide = static_cast<double>(random())};
    std::string bytes = proto::encode(tree);
    REQUIRE(proto::decode<Tree>(proto::encode(Leaf{7, "unknown fields"}) + bytes) == tree);

    bytes[random() % bytes.size()] = static_cast<char>(random());
    bytes.resize(bytes.size() - random() % 2);
    try {
      proto::decode<Tree>(bytes);
    } catch (const pd::Error&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
  CHECK_ERROR(proto::decode<Leaf>("\x0a\x01x"), pd::Error, "not the protobuf message that was expected");
}

TEST_CASE("a message that comes in parts is merged") {
  const std::string first = proto::encode(Tree{.leaf = {1, "kept"}, .spare = Leaf{.number = 3}, .names = {"a"}});
  const std::string second = proto::encode(Tree{.leaf = {.number = 2}, .spare = Leaf{.text = "b"}, .names = {"c"}});
  CHECK(proto::decode<Tree>(first + second) == Tree{.leaf = {2, "kept"}, .spare = Leaf{3, "b"}, .names = {"a", "c"}});
}

TEST_CASE("field numbers run from 1 to 2^29 - 1") {
  using pd::detail::protobuf::Reader;
  constexpr std::uint32_t last = (1U << 29U) - 1;
  CHECK(Reader("\xf8\xff\xff\xff\x0f\x07").number(last) == 7);
  CHECK_ERROR(Reader("\x80\x80\x80\x80\x10\x07").number(1), pd::Error, "out of range");
  CHECK_ERROR(Reader("\0\0"s).number(1), pd::Error, "out of range");
}

TEST_CASE("a struct without tags numbers its fields from 1") {
  struct Untagged {
    std::int32_t number = 0;
    std::string text{};
  };
  const std::string bytes = proto::encode(Leaf{7, "x"});
  CHECK(proto::encode(Untagged{7, "x"}) == bytes);
  CHECK(proto::decode<Untagged>(bytes).text == "x");
}
