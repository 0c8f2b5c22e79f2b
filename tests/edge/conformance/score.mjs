// `run URL` prints the suite's raw results for one cache. `table NAME...` scores each NAME.json.
// Run from the folder that run.sh unpacks the suite into.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { resolve } from 'node:path'

const [command, ...operands] = process.argv.slice(2)
const suites = (await import(resolve('package/tests/index.mjs'))).default

if (command === 'run') {
  const { runTests, getResults } = await import(resolve('package/client/runner.mjs'))
  const fetch = createRequire(resolve('package/cli.mjs'))('node-fetch')
  await runTests(suites, fetch, false, operands[0])
  console.log(JSON.stringify(getResults(), null, 2))
} else {
  const tests = suites.flatMap(suite => suite.tests).filter(test => !test.browser_only)
  const byId = new Map(tests.map(test => [test.id, test]))
  console.log('| cache | required | optimal |\n|---|---|---|')
  for (const name of operands) {
    const results = JSON.parse(readFileSync(`${name}.json`, 'utf8'))
    // As on the suite's own site, a test counts only if those that it depends on pass.
    const passes = test => results[test.id] === true && (test.depends_on ?? []).every(id => passes(byId.get(id)))
    const score = kind => {
      const ofKind = tests.filter(test => (test.kind ?? 'required') === kind)
      return `${ofKind.filter(passes).length} of ${ofKind.length}`
    }
    console.log(`| ${name} | ${score('required')} | ${score('optimal')} |`)
  }
}
