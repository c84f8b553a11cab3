// stages.js ROUNDS NAME:SECONDS... As stages.c, for Node's just-in-time compiler.
const words = Array.from({ length: 4000 }, (_, i) => ((i * 2654435761) % 1e9).toString(36));
const rows = words.slice(0, 1000).map((name, id) => ({ id, name, price: id / 7 }));
const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const tree = (depth) => (depth ? { left: tree(depth - 1), right: tree(depth - 1) } : null);

const units = {
  json: () => JSON.parse(JSON.stringify(rows)),
  recurse: () => fibonacci(25),
  sort: () => words.slice().sort((a, b) => (a < b ? -1 : 1)),
  trees: () => tree(15),
  regex: () => words.join(" ").replace(/\b(\w)(\w*)\b/g, "$2$1"),
  count() {
    const counts = new Map();
    for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  },
  sieve() {
    const composite = new Uint8Array(300000);
    for (let i = 2; i < 548; i++)
      if (!composite[i]) for (let j = i * i; j < composite.length; j += i) composite[j] = 1;
  },
  orbit() {
    let x = 0.1, y = 0.2;
    for (let i = 0; i < 300000; i++) [x, y] = [1 - 1.4 * x * x + y, 0.3 * x];
    return x;
  },
};

const log = (name) => require("fs").writeSync(1, `stage ${process.pid} ${name} ${Date.now()}000000\n`);
const plan = process.argv.slice(3).map((stage) => stage.split(":"));
const counts = plan.map(() => 0);
for (let round = 0; round < process.argv[2]; round++)
  plan.forEach(([name, seconds], stage) => {
    log(name);
    for (let i = 0; i < counts[stage]; i++) units[name]();
    const began = process.cpuUsage();
    for (; !round && process.cpuUsage(began).user < seconds * 1e6; counts[stage]++) units[name]();
  });
log("end");
