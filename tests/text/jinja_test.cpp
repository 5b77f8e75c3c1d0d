// The Jinja interpreter's refusals and limits. tests/peers compares its output with Jinja's.
#include <gtest/gtest.h>

#include "support/messages.h"
#include "text/jinja/render.h"

namespace propane::text::jinja {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

Rendering run(const std::string& source, int64_t steps = kDefaultSteps) {
  return render(parse_template(source), {{"name", Value::string("Zoë")}}, steps);
}

void expect_refusals(const Cases& cases, int64_t steps = kDefaultSteps) {
  for (const auto& each : cases) {
    EXPECT_TRUE(test::refuses([&] { run(each.first, steps); }, each.second))
        << each.first.substr(0, 100);
  }
}

TEST(Jinja, GivesPythonsText) {
  const Cases cases = {
      {"  {% if 1 %}\na\n  {% endif %}\n {{- name }}\n\n", "a\nZoë\n"},
      {"{% macro m(a, b=a * 2) %}{{ a }}{{ b }}{% endmacro %}{{ m(1) }}{{ m('x', b=0) }}", "12x0"},
      {"{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(n) m() %}{{ n }}{% endcall %}",
       "<1>"},
      {"{% set n = namespace(on=1) %}{% for i in 'abc' if n.on %}{{ i }}{% set n.on = 0 %}"
       "{% endfor %}",
       "a"},
      {"{% set a = namespace() %}{% set a.self = [a] %}{{ a.self[0].self|length }}", "1"},
      {"{{ [name, none, (1.0,), {2: true}] }}", "['Zoë', None, (1.0,), {2: True}]"},
      {"{{ {'b': 'a\x7F', 'a': 1e-7}|tojson(sort_keys=true) }}",
       "{\"a\": 1e-07, \"b\": \"a\x7F\"}"},
      {"{{ '%03d %s' % (7, name|upper) }} {{ '{:>4}'.format(name[::-1]) }}", "007 ZOË  ëoZ"},
      {"{{ '<' + '>'|safe }}", "&lt;>"},
  };
  for (const auto& [source, text] : cases) EXPECT_EQ(run(source).text, text) << source;
}

TEST(Jinja, KeepsControlsOffTheTerminal) {
  EXPECT_EQ(Value::string("a\x7F\x1B").json(), R"("a\u007f\u001b")");
  expect_refusals({{"{{ raise_exception('no\x1B') }}", R"(it says "no\u001b")"}});
}

TEST(Jinja, FollowsAGenerationOutOfAMacro) {
  const std::string macro = "{% macro m() %}<{% generation %}ab{% endgeneration %}>{% endmacro %}";
  const Rendering printed = run(macro + "..{{ m() }}");
  ASSERT_EQ(printed.generations.size(), 1);
  EXPECT_EQ(printed.generations[0].begin, 3);
  EXPECT_EQ(printed.generations[0].end, 5);
  EXPECT_TRUE(run(macro + "{{ m() }}{{ m()[1:] }}").generations.empty());
}

TEST(Jinja, NamesTheLineOfWhatItCannotRun) {
  expect_refusals({
      {"\n{% include 'a' %}", "line 2: propane cannot run {% include %}"},
      {"\n\n{{ name|wordwrap }}", "line 3: propane does not have the filter `wordwrap`"},
      {"{{ name is prime }}", "the test `prime`"},
      {"{{ name.encode() }}", "the method `encode` for a string"},
      {"{{ lipsum() }}", "it calls `lipsum`"},
      {"{{ [].append(1) }}", "transformers lets no template change a list"},
      {"{{ name|tojson(width=2) }}", "`tojson` does not take these arguments"},
      {"{{ name|select }}", "without `list`"},
      {"{{ 2 ** 64 }}", "too large for 64 bits"},
      {"{% set n = namespace() %}{% for i in [1] %}{% set n.l = [loop] %}{% endfor %}",
       "cannot keep a macro, a function or a loop"},
      {"{% if true %}", "{% endif %} is missing"},
      {"{% raw %}", "{% endraw %} is missing"},
      {"{{ 'a", "a string is not closed"},
      {"{{ (", "a tag is not closed"},
  });
}

TEST(Jinja, BoundsItsDepth) {
  expect_refusals({
      {"{{ " + std::string(999, '(') + "1" + std::string(999, ')') + " }}", "nested too deeply"},
      {"{{ " + std::string(999, '-') + " 1 }}", "nested too deeply"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "call themselves too deeply"},
      {"{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", "call themselves too deeply"},
      {"{% set n = namespace(x=[]) %}{% for i in range(99) %}{% set n.x = [n.x] %}{% endfor %}",
       "nested more than 64 deep"},
  });
}

TEST(Jinja, BoundsItsTime) {
  const std::string often = "{% set s = 'ab' * 99999 %}{% for i in range(99999) %}";
  expect_refusals(
      {{"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}", "too long"},
       {often + "{% set t = s ~ i %}{% endfor %}", "too long"},
       {often + "{{ s|length }}{% endfor %}", "too long"},
       {often + "{{ 'c' in s }}{% endfor %}", "too long"},
       {"{{ range(99999)|unique|first }}", "too long"}},
      1'000'000);
}

TEST(Jinja, BoundsItsMemory) {
  expect_refusals({
      {"{{ 'ab' * 10 ** 12 }}", "larger than 256 MiB"},
      {"{{ [1] * 10 ** 12 }}", "larger than 256 MiB"},
      {"{{ 'a'.center(10 ** 12) }}", "larger than 256 MiB"},
      {"{{ '%999999999999s' % 1 }}", "larger than 256 MiB"},
      {"{% set n = namespace(x=[]) %}{% for i in range(60) %}{% set n.x = [n.x, n.x] %}{% endfor "
       "%}",
       "larger than 256 MiB"},
      {"{% macro m() %}{% set s = 'a' * 2 ** 24 %}{{ m() }}{% endmacro %}{{ m() }}",
       "holds more than 512 MiB"},
  });
}

}  // namespace
}  // namespace propane::text::jinja
