import fa_course as fa

step = fa.step("attention", "coalesced")
report = fa.compiler_report(step, head_dim=128)
print(report.registers, report.limited_by, report.hot_loop.count("LDG"))
print(fa.compiler_report([fa.step("attention", "naive"), step]))  # side by side; so is report_a + report_b
