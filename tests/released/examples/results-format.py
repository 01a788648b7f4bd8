import fa_course as fa

results = fa.benchmark("attention", ["naive", "coalesced"])
print(results["coalesced"].ms, results.speedup("coalesced", "naive"), results.caption)
results.save("mine.json")  # or "mine.csv", for a spreadsheet
print(fa.load_results("mine.json"))
