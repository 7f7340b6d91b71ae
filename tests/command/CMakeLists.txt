apex_hooks_pytest(test_report.py)
apex_hooks_pytest(test_report_page.py)
apex_hooks_pytest(test_estimate.py)
apex_hooks_pytest(test_params.py)
