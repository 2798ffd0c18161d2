dependencies:
- mlflow
- transformers==5.27.1
- torch==2.13.0
