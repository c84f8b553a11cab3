/* Gives QEMU's two CPUs P-states, so that acpi-cpufreq drives them. The control register is the
   serial port's scratch byte: it changes no clock. */
DefinitionBlock ("", "SSDT", 1, "PHASED", "PSTATES", 1)
{
    External (\_SB.CPUS.C000, ProcessorObj)
    External (\_SB.CPUS.C001, ProcessorObj)

    Name (\REGS, Package () {
        ResourceTemplate () { Register (SystemIO, 8, 0, 0x3FF) },
        ResourceTemplate () { Register (SystemIO, 8, 0, 0x3FF) }
    })
    /* MHz, mW, two latencies in microseconds, the control value and the status value. */
    Name (\PSTS, Package () {
        Package () { 3000, 0, 10, 10, 0, 0 },
        Package () { 2700, 0, 10, 10, 1, 1 },
        Package () { 2400, 0, 10, 10, 2, 2 },
        Package () { 1800, 0, 10, 10, 3, 3 },
        Package () { 1500, 0, 10, 10, 4, 4 },
        Package () { 800, 0, 10, 10, 5, 5 }
    })

    Method (\_SB.CPUS.C000._PCT) { Return (\REGS) }
    Method (\_SB.CPUS.C000._PSS) { Return (\PSTS) }
    Method (\_SB.CPUS.C001._PCT) { Return (\REGS) }
    Method (\_SB.CPUS.C001._PSS) { Return (\PSTS) }
}
