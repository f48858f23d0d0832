#include <array>
#include <map>
#include <random>

#include <boost/hana/define_struct.hpp>

#include <paddock/schema/codec.hpp>

#include "support/support.hpp"

namespace schema_test {

enum class Colour : std::uint8_t { red, green };
enum Unscoped { first, second };                               // NOLINT(performance-enum-size): as users write them
enum class Status { ok = 200, gone = 410, huge = 1'000'000 };  // NOLINT(performance-enum-size)

}  // namespace schema_test

template <>
inline constexpr auto paddock::enum_values<schema_test::Status> =
    std::array{schema_test::Status::ok, schema_test::Status::gone, schema_test::Status::huge};

namespace schema_test {

struct Refund {
  std::string order;
  std::optional<int> cents;
  static constexpr std::array descriptions{pd::Description{"order", "The \"id\"\n"}};
};

struct Point {
  double x = 0;
  std::uint8_t level = 0;
  bool operator==(const Point&) const = default;
};

struct Everything {
  bool flag = false;
  std::int64_t count = 0;
  Colour colour = Colour::red;
  std::vector<bool> bits;
  std::vector<std::optional<Point>> points;
  std::variant<Point, std::string, int> either;
  bool operator==(const Everything&) const = default;
};

struct Node {
  std::vector<Node> children;
};

class Adapted {
 public:
  Adapted() : size(1) {}
  BOOST_HANA_DEFINE_STRUCT(Adapted, (int, size));
};

struct WithMap {
  std::map<std::string, int> counts;
};

struct Forest {
  Node tree;
};

static_assert(pd::schema<Refund> ==
              R"({"type":"object","properties":{"order":{"type":"string","description":"The \"id\"\u000a"},)"
              R"("cents":{"anyOf":[{"type":"integer"},{"type":"null"}]}},"required":["order","cents"],)"
              R"("additionalProperties":false})");
static_assert(pd::schema<Colour> == R"({"type":"string","enum":["red","green"]})");
static_assert(pd::schema<Unscoped> == R"({"type":"string","enum":["first","second"]})");
static_assert(pd::schema<Status> == R"({"type":"string","enum":["ok","gone","huge"]})");
static_assert(pd::schema<std::variant<bool, double>> == R"({"anyOf":[{"type":"boolean"},{"type":"number"}]})");
static_assert(pd::schema<Node> == R"({"type":"object","properties":{"children":{"type":"array","items":{"$ref":"#"}}},)"
                                  R"("required":["children"],"additionalProperties":false})");
static_assert(pd::schema<Adapted> == R"({"type":"object","properties":{"size":{"type":"integer"}},)"
                                     R"("required":["size"],"additionalProperties":false})");
struct Yes {};
struct No {};

static_assert(!pd::HasSchema<std::variant<Yes, int, No>> && pd::HasSchema<std::variant<Yes, Point>>);
static_assert(!pd::HasSchema<WithMap> && !pd::HasSchema<Forest> && !pd::HasSchema<char> && !pd::HasSchema<int*>);

TEST_CASE("an optional field may be null or absent") {
  CHECK(pd::decode<Refund>(R"({"order":"a","cents":5})").cents == 5);
  CHECK_FALSE(pd::decode<Refund>(R"({"order":"a","cents":null})").cents);
  CHECK_FALSE(pd::decode<Refund>(R"({"order":"a"})").cents);
  CHECK(pd::decode<Adapted>(R"({"size":7})").size == 7);
}

TEST_CASE("a struct declared inside a function has a schema") {
  struct Local {
    int n = 0;
  };
  CHECK(pd::encode(pd::decode<Local>(R"({"n":4})")) == R"({"n":4})");
}

TEST_CASE("a value that does not fit is refused, with its place") {
  CHECK_ERROR(pd::decode<Refund>("{}"), pd::JsonError, "'order' is missing");
  CHECK_ERROR(pd::decode<Refund>("[]"), pd::JsonError, "the value must be an object");
  CHECK_ERROR(pd::decode<Refund>(R"({"order":1})"), pd::JsonError, "'order' must be a string, not 1");
  CHECK_ERROR(pd::decode<Refund>(R"({"order":"a","cent":1})"), pd::JsonError, "'cent' is not a field");
  CHECK_ERROR(pd::decode<Colour>(R"("blue")"), pd::JsonError, R"(one of "red" "green", not "blue")");
  CHECK_ERROR(pd::decode<std::vector<Point>>(R"([{"x":1,"level":1},{"x":1,"level":256}])"), pd::JsonError,
              "'[1].level' must be an integer from 0 to 255");
  CHECK_ERROR((pd::decode<std::variant<Point, int>>(R"({"x":1})")), pd::JsonError, "'level' is missing");
  CHECK_ERROR(pd::encode(std::bit_cast<Colour>(std::uint8_t{9})), pd::JsonError, "no name");
}

struct Cat {
  std::string name;
  std::optional<int> lives;
};
struct Dog {
  std::string name;
};

TEST_CASE("of the cases of a variant that fit, the most exact wins") {
  const auto keeps_its_case = []<class... Cases>(const std::variant<Cases...>& value) {
    return pd::decode<std::variant<Cases...>>(pd::encode(value)).index() == value.index();
  };
  CHECK(keeps_its_case(std::variant<Cat, Dog>(Dog{"Rex"})));
  CHECK(keeps_its_case(std::variant<Dog, Cat>(Cat{"Tom", std::nullopt})));
  CHECK(keeps_its_case(std::variant<std::vector<Cat>, std::vector<Dog>>(std::vector{Dog{"Rex"}})));
  CHECK(keeps_its_case(std::variant<std::optional<Cat>, Dog>(Dog{"Rex"})));
  CHECK(keeps_its_case(std::variant<double, std::int64_t>(INT64_MAX)));
  CHECK(keeps_its_case(std::variant<int, double>(3.0)));
  CHECK(keeps_its_case(std::variant<float, double>(0.1)));
  CHECK(keeps_its_case(std::variant<float, double>(0.1F)));
  // Without an exact match, a case that fits is still taken.
  CHECK(pd::decode<std::variant<int, Cat>>(R"({"name":"Tom"})").index() == 1);
  CHECK(pd::decode<std::variant<std::uint8_t, double>>("300").index() == 1);
}

TEST_CASE("a number that JSON cannot hold is not encoded, and its place is named") {
  using Range = std::numeric_limits<double>;
  CHECK_ERROR(pd::encode(Range::quiet_NaN()), pd::JsonError, "the value is NaN");
  CHECK_ERROR(pd::encode(std::vector{Point{1, 1}, Point{-Range::infinity(), 1}}), pd::JsonError, "'[1].x' is infinite");
  CHECK_ERROR(pd::encode(std::optional(std::numeric_limits<float>::infinity())), pd::JsonError, "is infinite");
  CHECK(pd::decode<double>(pd::encode(Range::max())) == Range::max());
}

TEST_CASE("numbers are never rounded or wrapped") {
  CHECK(pd::decode<int>("3.0") == 3);
  CHECK(pd::decode<std::uint64_t>("18446744073709551615") == UINT64_MAX);
  CHECK(pd::decode<std::int64_t>("-9223372036854775808") == INT64_MIN);
  for (const char* text : {"3.7", "2147483648", "-2147483649", "1e30", "true", "\"3\""}) {
    CHECK_THROWS_AS(pd::decode<int>(text), pd::JsonError);
  }
  CHECK_THROWS_AS(pd::decode<unsigned>("-1"), pd::JsonError);
  CHECK_THROWS_AS(pd::decode<std::int64_t>("-9223372036854775809"), pd::JsonError);
  CHECK_THROWS_AS(pd::decode<float>("1e300"), pd::JsonError);
}

TEST_CASE("random values survive encoding and decoding") {
  std::mt19937_64 random(1);
  const auto point = [&] {
    return Point{std::normal_distribution<>(0, 1e6)(random), static_cast<std::uint8_t>(random())};
  };
  for (int round = 0; round < 300; ++round) {
    Everything value;
    value.flag = random() % 2 == 0;
    value.count = static_cast<std::int64_t>(random());
    value.colour = random() % 2 == 0 ? Colour::red : Colour::green;
    for (auto n = random() % 4; n > 0; --n) value.bits.push_back(random() % 2 == 0);
    for (auto n = random() % 4; n > 0; --n) value.points.push_back(n == 2 ? std::nullopt : std::optional(point()));
    if (round % 3 == 0) value.either = std::string(1, static_cast<char>(random() % 128)) + "é";
    if (round % 3 == 1) value.either = static_cast<int>(random());
    REQUIRE(pd::decode<Everything>(pd::encode(value)) == value);
  }
}

}  // namespace schema_test
