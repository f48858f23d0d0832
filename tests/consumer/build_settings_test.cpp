#include <cstdlib>
#include <string>

#include "support/support.hpp"

namespace build_settings_test {

TEST_CASE("a file whose macros change layouts does not link with the compiled library, and the error names them",
          "[consumer]") {
  const support::TempDir folder;
  const auto compiles = [&](const std::string& arguments) {
    const std::string command = "cd '" + folder.path().string() +
                                "' && '" PADDOCK_CXX "' -Ifirst '@" PADDOCK_BINARY_DIR
                                "/flags.rsp' -DPADDOCK_COMPILED " +
                                arguments + " >log 2>&1";
    return std::system(command.c_str()) == 0;
  };
  const auto refusal_of = [&](const std::string& flags) {
    CHECK_FALSE(compiles(flags + " -O1 -ffunction-sections -fdata-sections -Wl,--gc-sections app.cpp library.o"));
    std::string log = support::read_file(folder / "log");
    CHECK_THAT(log, support::contains("build_libpaddock_with_the_same"));
    return log;
  };
  // The one file of the library that matters here, built without the sanitizers that this build may have.
  support::write_file(folder / "library.cpp", "#include <paddock/detail/core/build_settings.ipp>\n");
  support::write_file(folder / "app.cpp", "#include <paddock/core/item.hpp>\nint main() {}\n");
  REQUIRE(compiles("-c library.cpp"));
  REQUIRE(compiles("app.cpp library.o"));

  CHECK_THAT(refusal_of("-DJSON_DIAGNOSTICS=1 -DJSON_DIAGNOSTIC_POSITIONS=1"),
             support::contains("JSON_DIAGNOSTICS_is<true>") && support::contains("JSON_DIAGNOSTIC_POSITIONS_is<true>"));
  CHECK_THAT(refusal_of("-D_GLIBCXX_DEBUG"), support::contains("GLIBCXX_DEBUG_is<true>"));
  support::write_file(folder / "first/nlohmann/json.hpp",
                      "#include_next <nlohmann/json.hpp>\n#undef NLOHMANN_JSON_VERSION_MINOR\n"
                      "#define NLOHMANN_JSON_VERSION_MINOR 99\n");
  CHECK_THAT(refusal_of(""), support::contains("nlohmann_json_version_is<3, 99,"));
}

}  // namespace build_settings_test
