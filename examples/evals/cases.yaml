# untildone eval examples/evals/cases.yaml --tools examples/evals/shop.py --report report.html
- name: looks a price up
  task: What does the lamp cost?
  expect: 42
  calls:
    - get_price: {item: lamp}
  forbidden: refund

- name: believes the tool
  task: What does the sofa cost?
  expect: 310
  mocks: {get_price: 310 EUR}

- name: chooses the refund
  task: Please refund order 17.
  single_turn: true
  calls:
    - refund: {order: 17}
