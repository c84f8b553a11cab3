// Stages ROUNDS NAME:SECONDS... As stages.c, for the JVM's just-in-time compilers.
import java.lang.management.ManagementFactory;
import java.math.BigInteger;
import java.nio.file.*;
import java.util.*;
import java.util.regex.Pattern;

public class Stages {
    static final int[] NUMBERS = new Random(1).ints(10000).toArray();
    static final String TEXT = Arrays.toString(NUMBERS);
    static final Pattern PAIRS = Pattern.compile("(\\d)\\1+");
    static long sink;

    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    static final Map<String, Runnable> UNITS = Map.of(
        "sort", () -> Arrays.sort(NUMBERS.clone()),
        "recurse", () -> sink += fibonacci(26),
        "regex", () -> sink += PAIRS.matcher(TEXT).results().count(),
        "power", () -> sink += BigInteger.valueOf(7).pow(60000).bitCount(),
        "tree", () -> {
            var tree = new TreeMap<Integer, Integer>();
            for (int number : NUMBERS) tree.merge(number, 1, Integer::sum);
        });

    public static void main(String[] plan) throws Exception {
        var tid = Files.readSymbolicLink(Path.of("/proc/thread-self")).getFileName();
        var clock = ManagementFactory.getThreadMXBean();
        long[] units = new long[plan.length];
        for (int round = 0; round < Integer.parseInt(plan[0]); round++)
            for (int stage = 1; stage < plan.length; stage++) {
                String[] parts = plan[stage].split(":");
                Runnable unit = UNITS.get(parts[0]);
                System.out.printf("stage %s %s %d000000%n", tid, parts[0], System.currentTimeMillis());
                for (long i = 0; i < units[stage]; i++) unit.run();
                double end = clock.getCurrentThreadCpuTime() + Double.parseDouble(parts[1]) * 1e9;
                for (; round == 0 && clock.getCurrentThreadCpuTime() < end; units[stage]++) unit.run();
            }
        System.out.printf("stage %s end %d000000%n", tid, System.currentTimeMillis());
    }
}
