apex_hooks_pytest(test_report.py)
apex_hooks_pytest(test_report_page.py)
