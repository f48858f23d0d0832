// expect: type_has_no_schema
// expect: path
// expect: a plain struct of those
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Report {
  std::filesystem::path file;
};

int main() {
  auto agent = pd::agent<"writer", Report>();
  pd::Runner{pd::OpenAI::from_env()}.run(agent, pd::encode(Report{}));  // using it adds no further error
}
