#include "support/sdk_types.hpp"

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <stdexcept>

#include "support/support.hpp"

namespace support {
namespace {

constexpr std::string_view source_name = "values.mts";

constexpr std::string_view config = R"({"files": ["values.mts"], "compilerOptions": {"strict": true, "noEmit": true,
  "skipLibCheck": true, "module": "nodenext", "target": "es2022", "types": [], "pretty": false}})";

// JSON has no enums, so this replaces each with the union of its values.
constexpr std::string_view as_json =
    "type AsJson<T> = unknown extends T ? T : T extends string ? `${T}` : "
    "T extends object ? {[K in keyof T]: AsJson<T[K]>} : T;";

std::string_view package_of(std::string_view module) {
  return module.substr(0, module.find('/', module.starts_with('@') ? module.find('/') + 1 : 0));
}

}  // namespace

std::vector<std::string> sdk_type_complaints(std::string_view module, std::string_view type,
                                             const std::vector<nlohmann::json>& values) {
  require_program("node");
  node_package(package_of(module));
  const std::filesystem::path modules = std::filesystem::absolute(node_package("typescript")).parent_path();

  // The first line has the declarations, and each further line has one value.
  constexpr std::size_t first_value_line = 2;
  std::ostringstream source;
  source << "import type * as sdk from '" << module << "'; " << as_json << " type Checked = AsJson<" << type << ">;\n";
  for (std::size_t i = 0; i < values.size(); ++i) {
    source << "const value" << i << ": Checked = " << values[i].dump(-1, ' ', true) << ";\n";
  }
  const TempDir folder;
  write_file(folder / source_name, source.str());
  write_file(folder / "tsconfig.json", config);
  std::filesystem::create_directory_symlink(modules, folder / "node_modules");
  const std::string command = "cd '" + folder.path().string() + "' && node_modules/.bin/tsc >output 2>&1";
  const bool passed = std::system(command.c_str()) == 0;

  const std::string output = read_file(folder / "output");
  if (!passed && output.empty()) throw std::runtime_error("tsc failed, and gave no reason");
  std::vector<std::string> complaints(values.size());
  std::size_t index = values.size();
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(source_name)) index = std::stoul(line.substr(source_name.size() + 1)) - first_value_line;
    if (index >= values.size()) throw std::runtime_error("tsc could not check the values: " + output);
    complaints[index] += line + '\n';
  }
  return complaints;
}

}  // namespace support
