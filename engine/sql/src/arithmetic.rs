//! Integer `+`, `-` and `*` that fail where DataFusion's wrap around.

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug)]
pub(crate) struct CheckArithmetic;

impl FunctionRewrite for CheckArithmetic {
    fn name(&self) -> &str {
        "check_arithmetic"
    }

    fn rewrite(&self, expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) = &expression
        else {
            return Ok(Transformed::no(expression));
        };
        let (Ok(left_type), Ok(right_type)) = (left.get_type(schema), right.get_type(schema)) else {
            return Ok(Transformed::no(expression));
        };
        let common = BinaryTypeCoercer::new(&left_type, op, &right_type).get_result_type();
        let Some(common) =
            common.ok().filter(|common| common.is_integer() && left_type.is_integer() && right_type.is_integer())
        else {
            return Ok(Transformed::no(expression));
        };
        let operands = vec![left.clone().cast_to(&common, schema)?, right.clone().cast_to(&common, schema)?];
        let function = Checked { operator: *op, signature: Signature::any(2, Volatility::Immutable) };
        Ok(Transformed::yes(ScalarUDF::from(function).call(operands)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        let left = call.args[0].to_array(call.number_rows)?;
        let right = call.args[1].to_array(call.number_rows)?;
        Ok(ColumnarValue::Array(kernel(&left, &right)?))
    }
}
